#include "guard.h"

#include <atomic>
#include <cstdio>

#include "bindings.h"
#include "llama.h"
#include "log.h"
#include "mtmd.h"

namespace ollama_native {
namespace {

std::atomic<bool> g_verbose{false};
thread_local std::string t_first_error;
thread_local int t_guards = 0;

// Messages quote model files, and a terminal would obey their control characters. C2 80 to C2 9F are such in UTF-8.
void print_harmlessly(std::string text) {
    unsigned char previous = 0;
    for (char& character : text) {
        const auto byte = static_cast<unsigned char>(character);
        if ((byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7F || (previous == 0xC2 && byte < 0xA0)) {
            character = '?';
        }
        previous = byte;
    }
    std::fputs(text.c_str(), stderr);
}

void on_log(ggml_log_level level, const char* text, void*) {
    if (g_verbose) {
        print_harmlessly(text);
    }
    // The first error is the cause. The ones after it come from each caller on the way out.
    if (level == GGML_LOG_LEVEL_ERROR && t_first_error.empty()) {
        t_first_error = text;
    }
}

void on_abort(const char* message) {
    if (t_guards > 0) {
        // The message starts with the path of the source file on the machine that built it.
        const std::string text = message;
        throw std::runtime_error(text.substr(text.find_last_of("/\\", text.find(": ")) + 1));
    }
    print_harmlessly(std::string("llama.cpp aborted: ") + message + "\n");
}

// A message may quote a path or a model file, and so need not be valid UTF-8.
void translate_exception(std::exception_ptr thrown) {
    const auto raise = [](PyObject* type, const char* bytes) {
        py::set_error(type, py::bytes(bytes).attr("decode")("utf-8", "replace"));
    };
    try {
        std::rethrow_exception(thrown);
    } catch (const py::builtin_exception&) {
        throw;
    } catch (const std::logic_error& error) {
        raise(PyExc_ValueError, error.what());
    } catch (const std::runtime_error& error) {
        raise(PyExc_RuntimeError, error.what());
    }
}

}  // namespace

void install_guards() {
    llama_log_set(on_log, nullptr);
    mtmd_log_set(on_log, nullptr);
    // common/ has a logger of its own, with a thread. What it would say reaches us as exceptions.
    common_log_set_verbosity_thold(-1);
    ggml_set_abort_callback(on_abort);
    py::register_local_exception_translator(translate_exception);
}

void set_verbose(bool verbose) { g_verbose = verbose; }

void clear_errors() { t_first_error.clear(); }

std::string logged_error() {
    std::string text = t_first_error.substr(0, t_first_error.find_last_not_of("\n ") + 1);
    // A line starts with the name of the function that wrote it.
    if (const size_t colon = text.find(": "); colon != std::string::npos && text.find(' ') > colon) {
        text.erase(0, colon + 2);
    }
    return text;
}

void throw_logged(const std::string& otherwise) {
    const std::string text = logged_error();
    throw std::runtime_error(text.empty() ? otherwise : text);
}

Guard::Guard() {
    clear_errors();
    ++t_guards;
}

Guard::~Guard() { --t_guards; }

void check_range(const char* name, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high) {
        throw std::invalid_argument(std::string(name) + " must be between " + std::to_string(low) + " and " +
                                    std::to_string(high) + ", not " + std::to_string(value));
    }
}

}  // namespace ollama_native
