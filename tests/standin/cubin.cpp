// Finds the PTX that -lineinfo leaves in a cubin.
#include <elf.h>

#include <cstring>

#include "program.h"

namespace standin {
namespace {

template <class T>
T read_at(const char* bytes, Word offset) {
  T value;
  std::memcpy(&value, bytes + offset, sizeof value);
  return value;
}

}  // namespace

std::string_view ptx_of_cubin(const void* image, int architecture) {
  const char* bytes = static_cast<const char*>(image);
  require(std::strncmp(bytes, ELFMAG, SELFMAG) == 0, INVALID_IMAGE, "the image is not a cubin");
  const auto header = read_at<Elf64_Ehdr>(bytes, 0);
  require(header.e_machine == EM_CUDA, INVALID_IMAGE, "the image is not a cubin");

  const int target = (header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0)) & 0xff;
  if (target != architecture) {
    throw Failure{NO_BINARY_FOR_GPU, "a cubin for sm_" + std::to_string(target) +
                                         " does not run on sm_" + std::to_string(architecture)};
  }

  const auto section = [&](int index) {
    return read_at<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const char* names = bytes + section(header.e_shstrndx).sh_offset;
  for (int index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr found = section(index);
    if (std::string_view(names + found.sh_name).rfind(".nv_debug_ptx_txt", 0) == 0) {
      return {bytes + found.sh_offset, found.sh_size};
    }
  }
  throw Failure{INVALID_IMAGE, "the cubin carries no PTX: compile it with -lineinfo"};
}

}  // namespace standin
