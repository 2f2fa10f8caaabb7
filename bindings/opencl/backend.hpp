#pragma once

#include "../dispatch/backend.hpp"

namespace pkport::opencl {

const Backend& backend();

}  // namespace pkport::opencl
