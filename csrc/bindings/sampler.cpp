// Bias, penalties and top-k work straight on the logits. Upstream's samplers then see only the few that are left.
#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "bindings.h"
#include "context.h"
#include "guard.h"

namespace ollama_native {
namespace {

// Below this, dividing by the temperature could overflow, and the choice is greedy in all but name.
constexpr float kColdest = 1e-5f;
// How many tokens Mirostat 1 fits its estimate to, as in the paper.
constexpr int kMirostatTokens = 100;

struct Settings {
    float temperature;
    int top_k;
    float top_p, min_p, typical_p;
    int mirostat;
    float mirostat_tau, mirostat_eta;
    std::optional<uint32_t> seed;
    std::map<llama_token, float> logit_bias;
    int64_t repeat_last_n;
    float repeat_penalty, presence_penalty, frequency_penalty;
};

using Logprobs = std::vector<std::pair<llama_token, float>>;
using Mask = std::optional<std::string_view>;
using Choice = std::pair<llama_token, Logprobs>;
using Candidates = std::vector<llama_token_data>;

// The `count` largest logits, largest first and lowest id first among equals. Minus infinity and NaN never qualify.
void select_largest(const std::vector<float>& logits, size_t count, Candidates& best) {
    const auto before = [](const llama_token_data& a, const llama_token_data& b) {
        return a.logit != b.logit ? a.logit > b.logit : a.id < b.id;
    };
    best.clear();
    // Almost every logit fails one comparison with the worst of those kept, so whole runs are tested at once.
    constexpr size_t kRun = 32;
    float floor = -INFINITY;
    for (size_t start = 0; start < logits.size() && count > 0; start += kRun) {
        const size_t stop = std::min(start + kRun, logits.size());
        int above = 0;
        for (size_t id = start; id < stop; ++id) {
            above += logits[id] > floor;
        }
        for (size_t id = start; above && id < stop; ++id) {
            if (logits[id] > floor) {
                best.push_back({static_cast<llama_token>(id), logits[id], 0});
            }
        }
        if (best.size() >= 2 * count) {
            std::nth_element(best.begin(), best.begin() + count - 1, best.end(), before);
            best.resize(count);
            floor = best.back().logit;
        }
    }
    std::sort(best.begin(), best.end(), before);
    best.resize(std::min(count, best.size()));
}

// Bit `id % 8` of byte `id / 8` is set for each token that may be chosen.
void apply_mask(std::string_view mask, std::vector<float>& logits) {
    check_range("the number of bytes in a mask", mask.size(), (logits.size() + 7) / 8, INT32_MAX);
    for (size_t start = 0; start < logits.size(); start += 8) {
        const uint8_t bits = mask[start / 8];
        const size_t stop = std::min(start + 8, logits.size());
        // Most bytes are of these two kinds: a grammar allows nearly every token or hardly any.
        if (bits == 0) {
            std::fill(logits.begin() + start, logits.begin() + stop, -INFINITY);
        } else if (bits != 0xFF) {
            for (size_t id = start; id < stop; ++id) {
                logits[id] = (bits >> (id - start)) & 1 ? logits[id] : -INFINITY;
            }
        }
    }
}

float log_sum_exp(const std::vector<float>& logits) {
    const float largest = *std::max_element(logits.begin(), logits.end());
    const auto add = [&](double sum, float logit) { return sum + std::exp(logit - largest); };
    return largest + std::log(std::accumulate(logits.begin(), logits.end(), 0.0, add));
}

thread_local std::vector<float> t_logits;

// It never calls a context while it holds its own lock, as `sample_rows` takes the two in the other order.
class Sampler {
  public:
    Sampler(std::shared_ptr<Model> model, Settings settings)
        : model_(std::move(model)), settings_(std::move(settings)) {
        check_range("mirostat", settings_.mirostat, 0, 2);
        check_range("repeat_last_n", settings_.repeat_last_n, 0, INT32_MAX);
        for (const float value : {settings_.temperature, settings_.top_p, settings_.min_p, settings_.typical_p,
                                  settings_.mirostat_tau, settings_.mirostat_eta, settings_.repeat_penalty,
                                  settings_.presence_penalty, settings_.frequency_penalty}) {
            if (!std::isfinite(value)) {
                throw std::invalid_argument("sampling settings must be finite");
            }
        }
        for (const auto& [token, bias] : settings_.logit_bias) {
            check_range("a token id in logit_bias", token, 0, model_->n_vocab() - 1);
        }
        int32_t count = 0;
        const llama_token* suppressed = llama_vocab_get_suppress_tokens(model_->vocab(), &count);
        for (int32_t i = 0; i < count; ++i) {
            if (suppressed[i] >= 0 && suppressed[i] < model_->n_vocab()) {
                settings_.logit_bias.emplace(suppressed[i], -INFINITY);
            }
        }
        if (settings_.temperature >= kColdest) {
            build_chain();
        }
    }

    void accept(const std::vector<llama_token>& tokens) {
        model_->check_tokens(tokens);
        std::lock_guard lock(mutex_);
        for (const llama_token token : tokens) {
            remember(token);
        }
    }

    std::vector<float> adjusted(std::vector<float> logits) {
        std::lock_guard lock(mutex_);
        adjust(logits);
        return logits;
    }

    llama_token choose_from(std::vector<float> logits, const Mask& mask) {
        std::lock_guard lock(mutex_);
        return remember(choose(logits, mask));
    }

    Choice sample(Context& context, int64_t row, std::optional<int> top_logprobs, const Mask& mask, bool accept) {
        context.copy_logits(row, t_logits);
        return draw(t_logits, top_logprobs, mask, accept);
    }

    Choice draw(std::vector<float>& logits, std::optional<int> top_logprobs, const Mask& mask, bool accept) {
        std::lock_guard lock(mutex_);
        check_range("top_logprobs", top_logprobs.value_or(0), 0, INT32_MAX);
        const std::vector<float> raw = top_logprobs ? logits : std::vector<float>();
        const llama_token token = choose(logits, mask);
        if (accept) {
            remember(token);
        }
        return {token, top_logprobs ? logprobs_of(token, raw, *top_logprobs) : Logprobs()};
    }

    Logprobs logprobs(Context& context, int64_t row, llama_token token, int top_logprobs) {
        model_->check_tokens({token});
        check_range("top_logprobs", top_logprobs, 0, INT32_MAX);
        std::vector<float> logits;
        context.copy_logits(row, logits);
        std::lock_guard lock(mutex_);
        check_range("the number of logits", logits.size(), model_->n_vocab(), model_->n_vocab());
        return logprobs_of(token, logits, top_logprobs);
    }

  private:
    Logprobs logprobs_of(llama_token token, const std::vector<float>& logits, int alternatives) {
        const float total = log_sum_exp(logits);
        Logprobs logprobs{{token, logits[token] - total}};
        select_largest(logits, alternatives, candidates_);
        for (const llama_token_data& other : candidates_) {
            logprobs.emplace_back(other.id, other.logit - total);
        }
        return logprobs;
    }

    // In llama.cpp's order, which is also Ollama's.
    void build_chain() {
        const Settings& s = settings_;
        // Upstream takes the largest seed to mean a random one.
        const uint32_t seed = s.seed ? *s.seed % LLAMA_DEFAULT_SEED : LLAMA_DEFAULT_SEED;
        chain_.reset(llama_sampler_chain_init(llama_sampler_chain_default_params()));
        const auto add = [&](llama_sampler* sampler) { llama_sampler_chain_add(chain_.get(), sampler); };
        if (s.mirostat == 0) {
            add(llama_sampler_init_typical(s.typical_p, 1));
            add(llama_sampler_init_top_p(s.top_p, 1));
            add(llama_sampler_init_min_p(s.min_p, 1));
        }
        add(llama_sampler_init_temp(s.temperature));
        if (s.mirostat == 1) {
            add(llama_sampler_init_mirostat(model_->n_vocab(), seed, s.mirostat_tau, s.mirostat_eta, kMirostatTokens));
        } else if (s.mirostat == 2) {
            add(llama_sampler_init_mirostat_v2(seed, s.mirostat_tau, s.mirostat_eta));
        } else {
            add(llama_sampler_init_dist(seed));
        }
    }

    llama_token remember(llama_token token) {
        recent_.push_back(token);
        ++counts_[token];
        if (static_cast<int64_t>(recent_.size()) > settings_.repeat_last_n) {
            if (--counts_[recent_.front()] == 0) {
                counts_.erase(recent_.front());
            }
            recent_.pop_front();
        }
        return token;
    }

    void adjust(std::vector<float>& logits) const {
        check_range("the number of logits", logits.size(), model_->n_vocab(), model_->n_vocab());
        for (const auto& [token, bias] : settings_.logit_bias) {
            logits[token] += bias;
        }
        // Clients send 0 to mean no penalty.
        const float repeat = settings_.repeat_penalty > 0 ? settings_.repeat_penalty : 1;
        for (const auto& [token, count] : counts_) {
            float& logit = logits[token];
            logit = logit > 0 ? logit / repeat : logit * repeat;
            logit -= count * settings_.frequency_penalty + settings_.presence_penalty;
        }
    }

    llama_token choose(std::vector<float>& logits, const Mask& mask) {
        adjust(logits);
        // After the bias, so that none can bring a token back.
        if (mask) {
            apply_mask(*mask, logits);
        }
        const bool all = settings_.mirostat != 0 || settings_.top_k <= 0;
        select_largest(logits, !chain_ ? 1 : all ? logits.size() : settings_.top_k, candidates_);
        if (candidates_.empty()) {
            throw std::runtime_error(
                "no token can be chosen: the logits are not numbers, or logit_bias bans all that may come next");
        }
        llama_token token = candidates_[0].id;
        if (const float largest = candidates_[0].logit; chain_ && largest < INFINITY) {
            // Upstream's samplers take logarithms and ratios of probabilities, so none may be zero or overflow.
            const float lowest = -80 * std::min(settings_.temperature, 1e6f);
            const auto negligible = [&](const llama_token_data& other) { return !(other.logit - largest >= lowest); };
            candidates_.erase(std::find_if(candidates_.begin(), candidates_.end(), negligible), candidates_.end());
            for (llama_token_data& candidate : candidates_) {
                candidate.logit -= largest;
            }
            llama_token_data_array array{candidates_.data(), candidates_.size(), -1, true};
            Guard guard;
            llama_sampler_apply(chain_.get(), &array);
            check_range("the sampled index", array.selected, 0, static_cast<int64_t>(array.size) - 1);
            token = array.data[array.selected].id;
        }
        return token;
    }

    std::shared_ptr<Model> model_;
    Settings settings_;
    llama_sampler_ptr chain_;  // null when greedy
    std::deque<llama_token> recent_;
    std::unordered_map<llama_token, int> counts_;
    Candidates candidates_;
    std::mutex mutex_;
};

Mask viewed(const std::optional<py::bytes>& mask) { return mask ? Mask(std::string_view(*mask)) : std::nullopt; }

// A sampler, and the arguments of its `sample`.
using Draw = std::tuple<std::shared_ptr<Sampler>, int64_t, std::optional<int>, std::optional<py::bytes>, bool>;

std::vector<std::optional<Choice>> sample_rows(Context& context, const std::vector<Draw>& draws) {
    std::vector<int64_t> rows;
    std::vector<Mask> masks;
    for (const auto& [sampler, row, top_logprobs, mask, accept] : draws) {
        if (!sampler) {
            throw std::invalid_argument("each row needs a sampler");
        }
        rows.push_back(row);
        masks.push_back(viewed(mask));
    }
    std::vector<std::optional<Choice>> choices(draws.size());
    ReleasedGil released;
    context.read_logits(rows, [&](size_t index, const float* logits) {
        const auto& [sampler, row, top_logprobs, mask, accept] = draws[index];
        try {
            t_logits.assign(logits, logits + context.n_vocab());
            choices[index] = sampler->draw(t_logits, top_logprobs, masks[index], accept);
        } catch (const std::exception&) {
            // The other rows go on, and `sample` will say what is wrong with this one.
        }
    });
    return choices;
}

std::vector<float> copied(const Array<float>& array) { return {array.data(), array.data() + array.size()}; }

}  // namespace

void bind_sampler(py::module_& module) {
    py::class_<Sampler, std::shared_ptr<Sampler>>(
        module, "Sampler", "Chooses one sequence's tokens. The defaults leave the logits as they are.")
        .def(py::init([](std::shared_ptr<Model> model, float temperature, int top_k, float top_p, float min_p,
                         float typical_p, int mirostat, float mirostat_tau, float mirostat_eta,
                         std::optional<uint32_t> seed, std::map<llama_token, float> logit_bias, int64_t repeat_last_n,
                         float repeat_penalty, float presence_penalty, float frequency_penalty) {
                 return std::make_shared<Sampler>(
                     std::move(model), Settings{temperature, top_k, top_p, min_p, typical_p, mirostat, mirostat_tau,
                                                mirostat_eta, seed, std::move(logit_bias), repeat_last_n,
                                                repeat_penalty, presence_penalty, frequency_penalty});
             }),
             "model"_a.none(false), py::kw_only(), "temperature"_a = 1.0, "top_k"_a = 0, "top_p"_a = 1.0,
             "min_p"_a = 0.0, "typical_p"_a = 1.0, "mirostat"_a = 0, "mirostat_tau"_a = 5.0, "mirostat_eta"_a = 0.1,
             "seed"_a = py::none(), "logit_bias"_a = py::dict(), "repeat_last_n"_a = 64, "repeat_penalty"_a = 1.0,
             "presence_penalty"_a = 0.0, "frequency_penalty"_a = 0.0)
        .def("accept", &Sampler::accept, "tokens"_a, WithoutGil(),
             "Add tokens that were not chosen here to what the penalties look at.")
        .def(
            "sample",
            [](Sampler& self, Context& context, int64_t row, std::optional<int> top_logprobs,
               const std::optional<py::bytes>& mask, bool accept) {
                const Mask bits = viewed(mask);
                ReleasedGil released;
                return self.sample(context, row, top_logprobs, bits, accept);
            },
            "context"_a, "row"_a, "top_logprobs"_a = py::none(), "mask"_a = py::none(), "accept"_a = true,
            "Choose a token from a row of the last batch, and accept it unless told not to.\n\n"
            "With `top_logprobs`, also returns the log probability of that token and then of so many of the "
            "likeliest, as the model gave them. `mask` has a bit for each token, lowest first, which is set if it may "
            "be chosen.")
        .def("logprobs", &Sampler::logprobs, "context"_a, "row"_a, "token"_a, "top_logprobs"_a, WithoutGil(),
             "The log probabilities that `sample` would return with this token. Changes nothing.")
        .def(
            "adjusted",
            [](Sampler& self, const Array<float>& logits) {
                const std::vector<float> result = self.adjusted(copied(logits));
                return Array<float>(result.size(), result.data());
            },
            "logits"_a, "The logits after bias and penalties.")
        .def(
            "choose",
            [](Sampler& self, const Array<float>& logits, const std::optional<py::bytes>& mask) {
                return self.choose_from(copied(logits), viewed(mask));
            },
            "logits"_a, "mask"_a = py::none(), "Choose and accept a token from these logits.");
    module.def("sample_rows", sample_rows, "context"_a, "draws"_a,
               "`Sampler.sample` for many rows at once, on the context's threads.\n\n"
               "A draw is a sampler, which no other draw has, and then `row`, `top_logprobs`, `mask` and `accept`. "
               "One that fails gives None.");
}

}  // namespace ollama_native
