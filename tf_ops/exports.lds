{
  global: voxelflow_*;
  local: *;
};
