// Each file of the binding adds its part of `ollama_native._core`.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "gil.h"

namespace ollama_native {

namespace py = pybind11;
using namespace pybind11::literals;

using WithoutGil = py::call_guard<ReleasedGil>;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

void bind_backends(py::module_& module);
void bind_chat(py::module_& module);
void bind_context(py::module_& module);
void bind_kernels(py::module_& module);
void bind_media(py::module_& module);
void bind_model(py::module_& module);
void bind_quantize(py::module_& module);
void bind_sampler(py::module_& module);
void bind_tokenizer(py::module_& module);

}  // namespace ollama_native
