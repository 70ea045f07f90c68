#include "compiler/eval/unknown_function.hpp"

#include <map>

#include "compiler/eval/functions.hpp"
#include "compiler/syntax/methods.hpp"
#include "core/base/error.hpp"

namespace shardcheck {
namespace {

// The functions of torch, torch.nn.functional and torch.distributed that specs lack. Many are
// spelt nearly like one of ours that does something else, as `sinh` is like `sin`.
constexpr std::string_view only_in_pytorch =
    " "
    "absolute acos acosh adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d add addbmm addcdiv addcmul addmm "
    "addmv addr adjoint affine_grid all all_gather_into_tensor all_gather_object "
    "all_to_all_single allclose alpha_dropout aminmax angle any arccos arccosh arcsin arcsinh "
    "arctan arctan2 arctanh argmin argwhere as_strided as_strided_scatter as_tensor asarray asin "
    "asinh atan atan2 atanh atleast_1d atleast_2d atleast_3d avg_pool1d avg_pool2d avg_pool3d "
    "baddbmm bartlett_window batch_isend_irecv bernoulli bilinear binary_cross_entropy "
    "binary_cross_entropy_with_logits bitwise_and bitwise_left_shift bitwise_not bitwise_or "
    "bitwise_right_shift bitwise_xor blackman_window block_diag bmm broadcast_shapes "
    "broadcast_tensors broadcast_to bucketize can_cast cartesian_prod cdist ceil celu "
    "chain_matmul channel_shuffle cholesky cholesky_inverse cholesky_solve clamp_max clamp_min "
    "clip clone column_stack combinations complex concat concatenate conj conj_physical conv3d "
    "conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d copysign corrcoef cosh "
    "cosine_embedding_loss cosine_similarity count_nonzero cov cross ctc_loss cummax cummin "
    "cumulative_trapezoid deg2rad dequantize det diag diag_embed diagflat diagonal "
    "diagonal_scatter diff digamma dist div divide dot dropout1d dropout2d dropout3d dsplit "
    "dstack elu embedding_bag empty empty_like empty_permuted empty_strided eq equal erf erfc "
    "erfinv exp2 expm1 fake_quantize_per_channel_affine fake_quantize_per_tensor_affine "
    "feature_alpha_dropout fix flip fliplr flipud float_power floor_divide fmax fmin fmod fold "
    "frac fractional_max_pool2d fractional_max_pool3d frexp frombuffer full_like "
    "gaussian_nll_loss gcd ge geqrf ger get_rank get_world_size glu gradient greater "
    "greater_equal grid_sample group_norm grouped_mm gt gumbel_softmax hamming_window hann_window "
    "hardshrink hardsigmoid hardswish hardtanh hash_tensor heaviside hinge_embedding_loss histc "
    "histogram histogramdd hsplit hspmm hstack huber_loss hypot i0 igamma igammac imag index_add "
    "index_reduce inner instance_norm interpolate inverse irecv isclose isend isfinite isin isinf "
    "isnan isneginf isposinf isreal istft kaiser_window kl_div kron kthvalue l1_loss lcm ldexp le "
    "leaky_relu lerp less less_equal lgamma linear_cross_entropy linspace local_response_norm "
    "log10 log1p log2 logaddexp logaddexp2 logcumsumexp logdet logical_and logical_not logical_or "
    "logical_xor logit logsigmoid logspace lp_pool1d lp_pool2d lp_pool3d lt lu lu_solve lu_unpack "
    "margin_ranking_loss masked_select matrix_exp matrix_power max_pool1d max_pool3d max_unpool1d "
    "max_unpool2d max_unpool3d median meshgrid mish mm mode moveaxis movedim msort mul "
    "multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss multinomial multiply mv "
    "mvlgamma nan_to_num nanmean nanmedian nanquantile nansum native_channel_shuffle ne neg "
    "negative nextafter nll_loss nonzero nonzero_static not_equal numel orgqr ormqr outer "
    "pairwise_distance pca_lowrank pdist pinverse pixel_shuffle pixel_unshuffle poisson "
    "poisson_nll_loss polar polygamma positive pow prelu prod promote_types qr quantile "
    "quantized_batch_norm quantized_max_pool1d quantized_max_pool2d rad2deg rand rand_like "
    "randint_like randn randn_like randperm range ravel real reciprocal reduce_scatter_tensor "
    "relu6 remainder renorm resolve_conj resolve_neg result_type rot90 row_stack rrelu "
    "scaled_dot_product_attention scaled_grouped_mm scaled_mm scatter scatter_reduce searchsorted "
    "segment_reduce select select_scatter selu sgn signbit sinc sinh slice_scatter slogdet smm "
    "smooth_l1_loss soft_margin_loss softmin softshrink softsign square sspaddmm std std_mean "
    "stft sub subtract svd svd_lowrank swapaxes swapdims t take take_along_dim tan tanhshrink "
    "tensor_split tensordot tile trace trapezoid trapz triangular_solve triplet_margin_loss "
    "triplet_margin_with_distance_loss true_divide trunc unbind unfold unique unique_consecutive "
    "unravel_index unsafe_chunk unsafe_split upsample upsample_bilinear upsample_nearest vander "
    "var_mean vdot vector_norm view_as_complex view_as_real vsplit vstack xlogy ";

bool is_only_in_pytorch(const std::string& name) {
  return only_in_pytorch.find(" " + name + " ") != std::string_view::npos;
}

std::string in_place_of_function(const std::string& name, const std::string& x) {
  static const std::map<std::string_view, std::string_view> forms{
      {"all_gather_into_tensor", "all_gather({}, axis)"},
      {"all_to_all_single", "all_to_all({}, axis, 0, 0)"},
      {"argmin", "argmax(-{}, ...)"},
      {"clip", "clamp({}, ...)"},
      {"concat", "cat(...)"},
      {"concatenate", "cat(...)"},
      {"grouped_mm", "grouped_linear(rows, weight)"},
      {"leaky_relu", "where({0} > 0, {0}, 0.01 * {0})"},
      {"log1p", "log(1 + {})"},
      {"rand", "uniform(shape)"},
      {"randn", "normal(shape)"},
      {"reciprocal", "1 / {}"},
      {"reduce_scatter_tensor", "reduce_scatter({}, axis)"},
      {"scaled_dot_product_attention", "attention(q, k, v)"},
      {"std", "sqrt(var({}, ...))"},
      {"vector_norm", "norm({}, ...)"}};
  const auto found = forms.find(name);
  return found == forms.end() ? in_place_of_method(name, x) : text(found->second, x);
}

}  // namespace

void refuse_unknown_function(const Expr& call, const ExprSite& site) {
  if (call.text == "repeat" || site.spec.modules.contains(call.text)) {
    throw InputError(text(
        "`{}` must be called as the whole of a step, whose name its params and steps then take",
        call.text));
  }
  const size_t dot = call.text.rfind('.');
  const std::string name = call.text.substr(dot + 1);
  const bool is_method = dot != std::string::npos && site.scope->peek(call.text.substr(0, dot));
  const std::string x = is_method ? call.text.substr(0, dot) : "x";
  const bool is_ours = find_builtin(name, false) != nullptr;
  std::string form = is_method || !is_ours ? in_place_of_function(name, x) : "";
  if (is_method && is_ours && form.empty()) form = text("{}({}, ...)", name, x);
  const std::string unknown = text("unknown function `{}`", call.text);
  if (is_method && !form.empty()) throw InputError(unknown, "there are no methods: write " + form);

  std::vector<std::string> known;
  for (const auto& [module, defined] : site.spec.modules) known.push_back(module);
  if (!is_ours && is_only_in_pytorch(name)) {
    std::string hint = is_method ? "" : suggestion(name, known);
    if (hint.empty())
      hint = form.empty() ? "write it with the functions that docs/functions.md lists"
                          : "write " + form;
    throw InputError(text("PyTorch's `{}` is not supported", name), hint);
  }
  if (is_method)
    throw InputError(unknown, text("there are no methods, and no function `{}`", name));
  for (std::string& builtin : builtin_names()) known.push_back(std::move(builtin));
  known.emplace_back("repeat");
  throw InputError(unknown, form.empty() ? suggestion(name, known) : "write " + form);
}

}  // namespace shardcheck
