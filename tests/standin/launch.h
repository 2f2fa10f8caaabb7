// A checked launch, which a stream or a graph may start.
#pragma once

#include "driver.h"
#include "grid.h"

namespace standin {

struct Launch {
  std::shared_ptr<Module> module;
  const Kernel* kernel;
  Dimensions grid_size, block_size;
  Word dynamic_shared;
  std::vector<char> parameters;

  Work start(Condition* condition = nullptr) const;
};

Launch check_launch(Handle function, Dimensions grid_size, Dimensions block_size,
                    Word dynamic_shared, void** parameters, void** extra);

// The stream, if it belongs to the current context.
StreamPtr own_stream(Handle handle);

}  // namespace standin
