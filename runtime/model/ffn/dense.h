// The forward pass of a dense FFN: down(f(gate(x)) * up(x)), which is SwiGLU or GeGLU, or down(f(up(x))).
#pragma once

#include "runtime/model/projector.h"

namespace ix {

inline void run_dense_ffn(Step& step, Projector& projector, const FfnWeights& w, NormedRows input) {
  projector.run(step, input, {{.linear = &w.up, .out = step.intermediate, .gate = &w.gate}});
  step.end_phase(Phase::GateUp);
  projector.project_out(step, step.intermediate, w.down);
}

}  // namespace ix
