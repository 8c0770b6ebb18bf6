// Runs a SavedModel with no Python, no op library to load and no mention of voxelflow.
//
//   linked_server <folder> <output node> <input node>... < points > result
//
// Every input is fed the float32 points as [1,N,3].
#include <algorithm>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "tensorflow/c/c_api.h"

int main(int count, char** arguments) {
  TF_Status* status = TF_NewStatus();
  const auto failed = [status] {
    std::cerr << TF_Message(status);
    return TF_GetCode(status) != TF_OK;
  };
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_Session* session = TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), nullptr, arguments[1],
                                                     &tag, 1, graph, nullptr, status);
  if (failed()) return 1;

  const std::string bytes(std::istreambuf_iterator<char>(std::cin), {});
  const int64_t shape[] = {1, static_cast<int64_t>(bytes.size() / (3 * sizeof(float))), 3};
  TF_Tensor* points = TF_AllocateTensor(TF_FLOAT, shape, 3, bytes.size());
  std::copy(bytes.begin(), bytes.end(), static_cast<char*>(TF_TensorData(points)));

  const auto node = [&](int i) {
    return TF_Output{TF_GraphOperationByName(graph, arguments[i]), 0};
  };
  std::vector<TF_Output> inputs;
  for (int i = 3; i < count; ++i) inputs.push_back(node(i));
  const std::vector<TF_Tensor*> values(inputs.size(), points);
  const TF_Output output = node(2);
  TF_Tensor* result = nullptr;
  TF_SessionRun(session, nullptr, inputs.data(), values.data(), inputs.size(), &output, &result, 1,
                nullptr, 0, nullptr, status);
  if (failed()) return 1;
  std::cout.write(static_cast<const char*>(TF_TensorData(result)), TF_TensorByteSize(result));
}
