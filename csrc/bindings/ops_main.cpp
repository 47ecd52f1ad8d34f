// The kernels that only the main part has, frozen plans, the hash that guards prepared weights, and
// gather_rows.
#include "bindings/torch_threads.h"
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
};

CONVLAB_EXPORT int convlab_run_program(const Program* program, const float* input, const float* residual,
                                       float* output) {
  return guarded([&] {
    const Threads threads = torch_threads();
    for (const Program::Call* call = program->calls; call != program->calls + program->count; ++call) {
      call->kernel->run(
          *call->problem,
          {input + call->input_offset, call->weight, program->bias, output + call->output_offset,
           call->prepared, program->fuses ? program->epilogue : Epilogue{},
           residual ? residual + call->output_offset : nullptr},
          threads);
    }
    if (program->fuses) return;
    finish_output({nullptr, nullptr, nullptr, output, nullptr, program->epilogue, residual}, program->outputs,
                  threads);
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
