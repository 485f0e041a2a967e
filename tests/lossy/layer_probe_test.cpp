// A layer that runs alone must give what it gave within the whole model, or every loss is overrated.
#include "runtime/lossy/layer_probe.h"

#include <gtest/gtest.h>

#include "tests/support/tiny_model.h"

namespace ix::testing::layer_probe_test {

// One of the models is a hybrid, and the other's last layers read the KV caches of two earlier ones.
TEST(LayerProbe, FindsAnErrorOnlyWhereALayerHasChanged) {
  for (const ModelFile& file : tiny_stateful()) {
    Model model(file, LoadOptions());
    model.load();
    LayerProbe probe(model, {random_tokens(80, 1), random_tokens(80, 2)}, 8);
    for (int layer = 0; layer < std::ssize(model.config.layers); ++layer) {
      EXPECT_EQ(probe.measure_error(layer), 0) << layer;
      std::vector<float>& scales = model.changeable_weights().layers[layer].dense_ffn().gate.scales;
      scales[0] *= 2;
      EXPECT_GT(probe.measure_error(layer), 0) << layer;
      scales[0] /= 2;
      probe.finish_layer(layer);
      EXPECT_GT(probe.cost(layer), 0) << layer;
    }
  }
}

}  // namespace ix::testing::layer_probe_test
