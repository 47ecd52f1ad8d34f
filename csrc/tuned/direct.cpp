#include "tuned/direct.h"

#include <algorithm>

namespace convlab {
namespace {

template <typename T>
struct Choice {
  void (*run)(const Problem&, const Operands<T>&, const Threads&);
  Estimate estimate;
};

template <typename T>
Choice<T> choose(const Problem& p, int threads) {
  // The time of the busiest thread.
  const auto cycles = [=](const Estimate& e) { return e.cycles * ceil_div(e.items, threads) / e.items; };
  return std::min<Choice<T>>(
      {{pixelwise_conv<T>, pixelwise_estimate<T>(p)},
       {streaming_conv<T>, streaming_estimate<T>(p)},
       {channelwise_conv<T>, channelwise_estimate<T>(p)}},
      [&](const auto& a, const auto& b) { return cycles(a.estimate) < cycles(b.estimate); });
}

}  // namespace

template <typename T>
void direct_conv(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  choose<T>(p, threads.count).run(p, operands, threads);
}

template <typename T>
Estimate direct_estimate(const Problem& p, int threads) {
  return choose<T>(p, threads).estimate;
}

template void direct_conv(const Problem&, const Operands<float>&, const Threads&);
template void direct_conv(const Problem&, const Operands<double>&, const Threads&);
template Estimate direct_estimate<float>(const Problem&, int);
template Estimate direct_estimate<double>(const Problem&, int);

}  // namespace convlab
