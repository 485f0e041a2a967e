// read_image FILE [WIDTH HEIGHT FILTER]: writes a picture's pixels as a PPM file, resized if a size is given.
#include <fstream>
#include <iostream>
#include <sstream>

#include "core/error.h"
#include "runtime/image/image_file.h"

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 5) ix::fail("usage: read_image FILE [WIDTH HEIGHT FILTER]");
  std::ostringstream bytes;
  bytes << std::ifstream(argv[1], std::ios::binary).rdbuf();
  const ix::ImageFile file(std::move(bytes).str(), argv[1]);
  ix::Image image = file.decode();
  if (image.size != file.size()) ix::fail("the header gave another size");
  if (argc == 5) {
    image = ix::resize(image, {std::stoi(argv[2]), std::stoi(argv[3])}, static_cast<ix::Filter>(std::stoi(argv[4])));
  }
  std::cout << "P6\n" << image.size.width << ' ' << image.size.height << "\n255\n";
  std::cout.write(reinterpret_cast<const char*>(image.rgb.data()), std::ssize(image.rgb));
} catch (const ix::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
