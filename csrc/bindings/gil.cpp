#include "gil.h"

#include <chrono>
#include <thread>

namespace ollama_native {
namespace {

// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown by unwinding its stack, which
// aborts the process on reaching a destructor. This stops the unwinding and parks the thread, as 3.14 does itself.
void restore_or_park(PyThreadState* state) {
    struct Parking {
        bool unwinding = true;
        ~Parking() {
            while (unwinding) {
                std::this_thread::sleep_for(std::chrono::hours(1));
            }
        }
    } parking;
    PyEval_RestoreThread(state);
    parking.unwinding = false;
}

}  // namespace

ReleasedGil::~ReleasedGil() {
    // Inlined into this noexcept function, it could lose its cleanup.
    static void (*const volatile call)(PyThreadState*) = restore_or_park;
    call(state_);
}

}  // namespace ollama_native
