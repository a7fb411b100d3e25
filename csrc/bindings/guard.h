// Upstream reports a failure by a log line and a null pointer, or by aborting. This turns both into exceptions.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace ollama_native {

void install_guards();
void set_verbose(bool verbose);

// Forgets the errors that upstream has logged on this thread.
void clear_errors();
// The first of them, or nothing.
std::string logged_error();
// Throws std::runtime_error with the first of them, or with `otherwise` if there is none.
[[noreturn]] void throw_logged(const std::string& otherwise);

// While this lives, a failed assertion on this thread throws instead of ending the process. It must not span the
// computing of a graph, whose other threads would wait for this one for ever.
class Guard {
  public:
    Guard();
    ~Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
};

// Throws std::invalid_argument unless low <= value <= high.
void check_range(const char* name, int64_t value, int64_t low, int64_t high);

}  // namespace ollama_native
