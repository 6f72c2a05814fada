#include "../command.hpp"
#include "../system.hpp"

int main(int argc, char** argv) {
  return regrad::cli::runCommand(regrad::cli::argumentsOf(argc, argv));
}
