// The kernels that only the main part has, frozen plans, the hash that guards prepared weights, and
// gather_rows.
#include <utility>
#include <vector>

#include "bindings/torch_threads.h"
#include "tuned/bands.h"
#include "tuned/epilogue.h"
#include "tuned/fingerprint.h"
#include "tuned/gather.h"
#include "tuned/kernels.h"
#include "tuned/max_pool.h"

namespace convlab {

CONVLAB_EXPORT const Kernel<float> convlab_dense = dense_kernel();
CONVLAB_EXPORT const Kernel<float> convlab_winograd = winograd_kernel();

// A frozen plan's steps, with all that is known before the input is. Mirrored by convlab/ops/frozen.py.
struct Program {
  struct Call {
    const Kernel<float>* kernel;
    const Problem* problem;
    const float *weight, *prepared;
    int64_t input_offset, output_offset;
  };
  const Call* calls;
  int64_t count;
  const float* bias;
  int64_t outputs;
  int64_t fuses;  // whether the kernels apply the epilogue, and not a pass after them
  Epilogue epilogue;

  Operands<float> operands(const Call& call, const float* input, const float* residual, float* output) const {
    return {input + call.input_offset,
            call.weight,
            bias,
            output + call.output_offset,
            call.prepared,
            fuses ? epilogue : Epilogue{},
            residual ? residual + call.output_offset : nullptr};
  }
};

// A plan among others, which names its tensors by their places in a list. Mirrored by
// convlab/ops/compiling/sequence.py.
struct Stage {
  const Program* program;
  int64_t input, residual, output;
  int64_t joins_next;  // its output passes to the next stage a band at a time, and is never whole
};

namespace {

void run_program(const Program& program, const float* input, const float* residual, float* output,
                 const Threads& threads) {
  for (const Program::Call* call = program.calls; call != program.calls + program.count; ++call) {
    call->kernel->run(*call->problem, program.operands(*call, input, residual, output), threads);
  }
  if (program.fuses) return;
  finish_output({nullptr, nullptr, nullptr, output, nullptr, program.epilogue, residual}, program.outputs,
                threads);
}

}  // namespace

CONVLAB_EXPORT int convlab_run_program(const Program* program, const float* input, const float* residual,
                                       float* output) {
  return guarded([&] { run_program(*program, input, residual, output, torch_threads()); });
}

CONVLAB_EXPORT int convlab_run_stages(const Stage* stages, int64_t count, float* const* tensors) {
  return guarded([&] {
    const Threads threads = torch_threads();
    std::vector<BandedLayer> joined;
    for (const Stage* stage = stages; stage != stages + count; ++stage) {
      const Program& program = *stage->program;
      float *input = tensors[stage->input], *residual = tensors[stage->residual],
            *output = tensors[stage->output];
      if (!stage->joins_next && joined.empty()) {
        run_program(program, input, residual, output, threads);
        continue;
      }
      const Program::Call& call = program.calls[0];
      joined.push_back({call.kernel, call.problem, program.operands(call, input, residual, output)});
      if (!stage->joins_next) run_in_bands(std::exchange(joined, {}), threads);
    }
  });
}

CONVLAB_EXPORT int convlab_max_pool(const Problem* problem, const float* input, float* output) {
  return guarded([&] { max_pool(*problem, input, output, torch_threads()); });
}

CONVLAB_EXPORT int convlab_fingerprint(const char* data, int64_t bytes, uint64_t* result) {
  return guarded([&] { *result = fingerprint(data, bytes, torch_threads()); });
}

// Sets `bad` to the position of the first id out of range, or to -1.
CONVLAB_EXPORT int convlab_gather(const char* data, int64_t rows, int64_t row_bytes, int64_t row_pitch,
                                  const void* ids, int64_t id_bytes, int64_t count, char* output,
                                  int64_t* bad) {
  return guarded([&] {
    const Table table{data, rows, row_bytes, row_pitch};
    *bad = id_bytes == 4
               ? gather_rows(table, static_cast<const int32_t*>(ids), count, output, torch_threads())
               : gather_rows(table, static_cast<const int64_t*>(ids), count, output, torch_threads());
  });
}

}  // namespace convlab
