// Letting go of the GIL. Use these and not pybind11's, which abort if the interpreter exits in the meantime.
#pragma once

#include <Python.h>

#include <memory>

namespace ollama_native {

class ReleasedGil {
  public:
    ReleasedGil() : state_(PyEval_SaveThread()) {}
    ~ReleasedGil();
    ReleasedGil(const ReleasedGil&) = delete;
    ReleasedGil& operator=(const ReleasedGil&) = delete;

  private:
    PyThreadState* state_;
};

// Makes an object that takes long to build and to free, and does both without the GIL.
template <class T, class... Arguments>
std::shared_ptr<T> make_without_gil(Arguments&&... arguments) {
    ReleasedGil released;
    return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
                if (!PyGILState_Check()) {
                    delete object;
                    return;
                }
                ReleasedGil released;
                delete object;
            }};
}

}  // namespace ollama_native
