// Files whose parts agree with each other, but that the kernels could not run.
#include <gtest/gtest.h>

#include "runtime/kernel_dispatch.h"
#include "runtime/model/config.h"
#include "runtime/model/tensor_binder.h"
#include "tests/support/tiny_model.h"

namespace ix::testing::damaged_model_test {

int implied_head_dim(int heads) {
  TinyModel model{"llama"};
  model.set({{"block_count", 1},
             {"context_length", 64},
             {"embedding_length", 2048},
             {"feed_forward_length", 64},
             {"attention.head_count", heads}});
  return Config(model.metadata, LoadOptions()).head_layout(0).key_dim;
}

TEST(DamagedModel, AnImpliedHeadDimIsBoundedToo) {
  EXPECT_EQ(implied_head_dim(2), 1024);
  EXPECT_THROW(implied_head_dim(1), Error);
}

TEST(DamagedModel, AnEmptyMatrixIsRefused) {
  const Tensor empty = {"empty.weight", TensorType::F32, {0, 64}, {}};
  TensorBinder bind({{empty.name, &empty}}, pick_kernels(""));
  EXPECT_THROW(bind.matrix("empty", 0, 64), Error);
}

}  // namespace ix::testing::damaged_model_test
