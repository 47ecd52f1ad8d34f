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
Choice<T> choose(const Problem& p) {
  return std::min<Choice<T>>(
      {{pixelwise_conv<T>, pixelwise_estimate<T>(p)},
       {streaming_conv<T>, streaming_estimate<T>(p)},
       {channelwise_conv<T>, channelwise_estimate<T>(p)}},
      [](const auto& a, const auto& b) { return a.estimate.cycles < b.estimate.cycles; });
}

}  // namespace

template <typename T>
void direct_conv(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  choose<T>(p).run(p, operands, threads);
}

template <typename T>
Estimate direct_estimate(const Problem& p) {
  return choose<T>(p).estimate;
}

template void direct_conv(const Problem&, const Operands<float>&, const Threads&);
template void direct_conv(const Problem&, const Operands<double>&, const Threads&);
template Estimate direct_estimate<float>(const Problem&);
template Estimate direct_estimate<double>(const Problem&);

}  // namespace convlab
