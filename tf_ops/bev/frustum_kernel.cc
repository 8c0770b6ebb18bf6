// From pixels and depths to map cells, in float64 whatever the calibration's type.
#include "tf_ops/bev/bev.h"
#include "tf_ops/core/executor.h"

namespace voxelflow {
namespace {

// x -> linear * x + offset.
struct Affine {
  double linear[3][3], offset[3];

  VF_HOST_DEVICE double Apply(int axis, double x, double y, double z) const {
    return linear[axis][0] * x + (linear[axis][1] * y + linear[axis][2] * z + offset[axis]);
  }
};

// A singular matrix gives values that are not finite.
template <typename T>
VF_HOST_DEVICE Affine Inverse(const T* matrix) {
  const auto at = [&](int row, int column) -> double { return matrix[row % 3 * 3 + column % 3]; };
  const auto cofactor = [&](int i, int j) {
    return at(i + 1, j + 1) * at(i + 2, j + 2) - at(i + 1, j + 2) * at(i + 2, j + 1);
  };
  const double determinant =
      at(0, 0) * cofactor(0, 0) + at(0, 1) * cofactor(0, 1) + at(0, 2) * cofactor(0, 2);
  Affine inverse = {};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) inverse.linear[i][j] = cofactor(j, i) / determinant;
  }
  return inverse;
}

struct Camera {
  // From (u, v, d) after augmentation to before it, and from (u*d, v*d, d) to cells.
  Affine undo, to_cells;
};

template <typename T>
void FindCameras(Executor& executor, const OpCall& call, int64_t count, Camera* cameras) {
  const T *intrinsics = call.input<T>("intrinsics"), *to_ego = call.input<T>("camera_to_ego");
  const T *post_rots = call.input<T>("post_rots"), *post_trans = call.input<T>("post_trans");
  const double *lower = call.input<double>("lower"), *cell_size = call.input<double>("cell_size");
  executor.ForEach(count, [=] VF_HOST_DEVICE(int64_t i) {
    const Affine unproject = Inverse(intrinsics + 9 * i);
    const T* const shift = post_trans + 3 * i;
    Camera camera = {Inverse(post_rots + 9 * i), {}};
    for (int axis = 0; axis < 3; ++axis) {
      camera.undo.offset[axis] = -camera.undo.Apply(axis, shift[0], shift[1], shift[2]);
      const T* const row = to_ego + 16 * i + 4 * axis;
      for (int j = 0; j < 3; ++j) {
        const double sum = row[0] * unproject.linear[0][j] + row[1] * unproject.linear[1][j] +
                           row[2] * unproject.linear[2][j];
        camera.to_cells.linear[axis][j] = sum / cell_size[axis];
      }
      camera.to_cells.offset[axis] = (row[3] - lower[axis]) / cell_size[axis];
    }
    cameras[i] = camera;
  });
}

// u -> a + b*u + c*u^2.
struct Parabola {
  double a[3], b[3], c[3];
};

// Where one image row lies at one depth. It bends only if the augmentation mixes u into depth.
VF_HOST_DEVICE Parabola RowOf(const Camera& camera, double v, double d) {
  const Affine& undo = camera.undo;
  const double x = undo.Apply(0, 0, v, d), y = undo.Apply(1, 0, v, d), z = undo.Apply(2, 0, v, d);
  const double dx = undo.linear[0][0], dy = undo.linear[1][0], dz = undo.linear[2][0];
  Parabola row;
  for (int axis = 0; axis < 3; ++axis) {
    const double* const to_cells = camera.to_cells.linear[axis];
    const double ray = to_cells[0] * x + to_cells[1] * y + to_cells[2];
    const double slope = to_cells[0] * dx + to_cells[1] * dy;
    row.a[axis] = ray * z + camera.to_cells.offset[axis];
    row.b[axis] = ray * dz + slope * z;
    row.c[axis] = slope * dz;
  }
  return row;
}

// A CPU task takes a whole image row, to keep its camera in registers; a GPU thread takes a point.
constexpr bool kWholeRows = std::is_same_v<Executor, CpuExecutor>;

template <typename T>
void LiftPixels(Executor& executor, const OpCall& call, int64_t count, const Camera* cameras,
                T* geom) {
  const double *us = call.input<double>("us"), *vs = call.input<double>("vs");
  const double* depths = call.input<double>("depths");
  const uint32_t width = call.size("w"), height = call.size("h"), bins = call.size("D");
  const uint32_t run = kWholeRows ? width : 1;
  const auto lift = [=] VF_HOST_DEVICE(int64_t task) {
    const uint32_t first = task * run, line = first / width, column = first % width;
    const Parabola row =
        RowOf(cameras[line / height / bins], vs[line % height], depths[line / height % bins]);
    for (int64_t i = 0; i < run; ++i) {
      const double u = us[column + i];
      for (int axis = 0; axis < 3; ++axis) {
        geom[3 * (first + i) + axis] = row.a[axis] + u * (row.b[axis] + u * row.c[axis]);
      }
    }
  };
  executor.ForEach(count * bins * height * (width / run), lift, 1 + (1 << 14) / run);
}

}  // namespace

void FrustumGeometry(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("intrinsics").dtype, [&](auto type) {
    using T = decltype(type);
    const int64_t count = call.size("B") * call.size("N");
    const int64_t points = ElementCount({count, call.size("D"), call.size("h"), call.size("w")});
    Require(points < kRowLimit, "geom would hold ", points, " points; the limit is 2^31");
    T* const geom = call.output<T>("geom");
    if (points == 0) return;
    const auto cameras = executor.Allocate<Camera>(count);
    FindCameras<T>(executor, call, count, cameras.get());
    LiftPixels(executor, call, count, cameras.get(), geom);
  });
}

}  // namespace voxelflow
