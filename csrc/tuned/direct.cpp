#include "tuned/direct.h"

namespace convlab {
namespace {

template <typename T>
bool channelwise_is_cheaper(const Problem& p) {
  return p.in_channels == p.groups && p.out_channels == p.groups &&
         channelwise_estimate<T>(p).cycles < pixelwise_estimate<T>(p).cycles;
}

}  // namespace

template <typename T>
void direct_conv(const Problem& p, const Operands<T>& operands, const Threads& threads) {
  (channelwise_is_cheaper<T>(p) ? channelwise_conv<T> : pixelwise_conv<T>)(p, operands, threads);
}

template <typename T>
Estimate direct_estimate(const Problem& p) {
  return channelwise_is_cheaper<T>(p) ? channelwise_estimate<T>(p) : pixelwise_estimate<T>(p);
}

template void direct_conv(const Problem&, const Operands<float>&, const Threads&);
template void direct_conv(const Problem&, const Operands<double>&, const Threads&);
template Estimate direct_estimate<float>(const Problem&);
template Estimate direct_estimate<double>(const Problem&);

}  // namespace convlab
