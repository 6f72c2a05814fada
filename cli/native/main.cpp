#include "../command.hpp"

int main(int argc, char** argv) { return regrad::cli::runCommand({argv + 1, argv + argc}); }
