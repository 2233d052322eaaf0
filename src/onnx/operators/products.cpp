#include "onnx/operators/operators.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"

namespace marquet::core::onnx {
namespace {

Tensor gemm(Call& call) {
  const Tensor left = call.input(0), right = call.input(1);
  require_rank(right, 2, "B");
  const Tensor sums =
      matmul(transposed_if(call, "transA", left), transposed_if(call, "transB", right)) * call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  if (!call.has_input(2) || beta == 0) return convert(sums, left.type());
  return convert(sums + broadcast_to(convert(call.input(2), sums.type()) * beta, sums.shape()), left.type());
}

Tensor fused_gemm(Call& call) {
  const auto parameter = [&](const char* name) {
    return call.has(name) ? std::vector{call.real(name)} : std::vector<double>{};
  };
  std::vector<double> alphas = parameter("activation_alpha"), betas = parameter("activation_beta");
  require_float(call.input(0));
  return map(gemm(call), activation_named(call.text("activation"), alphas, betas));
}

Tensor fused_matmul(Call& call) {
  const auto factor = [&](size_t input, const char* matrix_flag, const char* batch_flag) {
    const Tensor x = call.input(input);
    return transposed_if(call, matrix_flag, call.integer(batch_flag, 0) != 0 ? move_axis(x, 0, -2) : x);
  };
  const Tensor sums = matmul(factor(0, "transA", "transBatchA"), factor(1, "transB", "transBatchB"));
  return convert(sums * call.real("alpha", 1), call.input(0).type());
}

Tensor grouped_matmul(Call& call) {
  const Tensor x = call.input(0), groups = call.input(2);
  require_rank(x, 2, "the input");
  require_rank(call.input(1), 3, "the weights");
  require_rank(groups, 2, "the group indices");
  const Tensor weights = gather(transposed_if(call, "transB", call.input(1)), groups, 0);
  const Tensor sums = squeeze(matmul(unsqueeze(x, {1, 2}), weights), {2});
  return convert(call.has_input(3) ? sums + widen(gather(call.input(3), groups, 0)) : sums, x.type());
}

}  // namespace

Tensor transposed_if(const Call& call, std::string_view attribute, Tensor x) {
  return call.integer(attribute, 0) != 0 && x.rank() >= 2 ? move_axis(x, -1, -2) : x;
}

void add_product_operators(OperatorTable& table) {
  add(table, "MatMul", [](Call& call) { return convert(matmul(call.input(0), call.input(1)), call.input(0).type()); });
  add(table, "Gemm", gemm);
  add(table, "GroupedMatMul", grouped_matmul);
  add(table, "Einsum", [](Call& call) { return einsum(call.text("equation"), call.all_inputs()); });
  add(table, "Det", [](Call& call) { return determinant(call.input(0)); });
  add(table, "com.microsoft.FusedGemm", fused_gemm);
  add(table, "com.microsoft.FusedMatMul", fused_matmul);
}

}  // namespace marquet::core::onnx
