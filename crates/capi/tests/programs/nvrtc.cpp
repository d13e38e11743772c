// nvrtc SOURCE CUBIN OPTION...: compiles with NVRTC and prints the PTX. It fails on any warning.
#include <nvrtc.h>

#include <fstream>
#include <iostream>
#include <string>

template <class Size, class Get>
std::string fetch(nvrtcProgram program, Size size, Get get) {
  size_t bytes = 0;
  size(program, &bytes);
  std::string output(bytes, '\0');
  get(program, output.data());
  return output;
}

int main(int argc, char** argv) {
  const std::string source =
      "#include <oxshmem/kernel_language.hpp>\n#include \"" + std::string(argv[1]) + "\"\n";
  nvrtcProgram program;
  nvrtcCreateProgram(&program, source.c_str(), "unit.cu", 0, nullptr, nullptr);
  const nvrtcResult result = nvrtcCompileProgram(program, argc - 3, argv + 3);
  const std::string log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str();
  std::cerr << log;
  if (result != NVRTC_SUCCESS || !log.empty()) return 1;
  std::cout << fetch(program, nvrtcGetPTXSize, nvrtcGetPTX).c_str();
  std::ofstream(argv[2], std::ios::binary) << fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}
