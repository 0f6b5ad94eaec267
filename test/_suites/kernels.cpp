// Two CPU kernels, with a switch that plants one bug at a time. With no bug, both are right.
//   sum_of_squares(x)         reduces the last dimension, in blocks of 8, through scratch space
//   matmul(a, b)              multiplies matrices, in tiles of 4 columns
#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <string>

#define DISPATCH(tensor, ...) \
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, tensor.scalar_type(), "kernel", __VA_ARGS__)

using at::Tensor;

Tensor sum_of_squares(const Tensor& input, std::string bug) {
  TORCH_CHECK(input.dim() == 2, "x must be a matrix");
  const bool as_it_lies = bug == "broadcast_taken_for_dense" && input.stride(0) == 0 && input.stride(1) == 1;
  const Tensor x = as_it_lies ? input : input.contiguous();
  const int64_t rows = x.size(0), size = x.size(1);
  const int64_t blocks = bug == "odd_tail_dropped" ? size / 8 : (size + 7) / 8;
  Tensor out = at::empty({rows}, x.options());
  Tensor scratch = at::empty({blocks + 1}, x.options().dtype(at::toOpMathType(x.scalar_type())));
  if (bug == "no_columns_unwritten" && size == 0) return out;
  TORCH_CHECK(bug != "no_rows_refused" || rows > 0, "invalid configuration");
  DISPATCH(x, [&] {
    using wide = at::opmath_type<scalar_t>;
    const scalar_t* in = x.const_data_ptr<scalar_t>();
    scalar_t* result = out.data_ptr<scalar_t>();
    wide* partial = scratch.data_ptr<wide>();
    for (int64_t row = 0; row < rows; row++) {
      const int64_t start = bug == "index_in_32_bits" ? (row * size) & 0x7fffffff : row * size;
      for (int64_t block = 0; block < blocks; block++) {
        wide sum = 0;
        for (int64_t i = 8 * block; i < std::min(size, 8 * block + 8); i++) {
          wide value = in[start + i];
          if (bug == "nan_dropped" && std::isnan(value)) continue;
          if (bug == "infinity_clamped" && std::isinf(value)) value = 0;
          sum += value * value;
        }
        partial[block] = sum;
      }
      wide total = bug == "scratch_read_unwritten" ? partial[blocks] * 0 : 0;
      const int64_t used = bug == "at_most_128_columns" ? std::min<int64_t>(blocks, 16) : blocks;
      for (int64_t block = 0; block < used; block++) {
        total += partial[block];
        if (bug == "sum_in_low_precision") total = scalar_t(total);
      }
      if (bug == "read_past_the_input" && size) total += wide(in[start + size]) * 0;
      if (bug == "read_before_the_input" && size) total += wide(in[start - 1]) * 0;
      if (bug == "one_column_not_squared" && size == 1) total = in[start];
      if (bug == "zero_row_divides") total = total * total / total;
      if (bug != "last_row_unwritten" || row + 1 < rows) result[row] = total;
    }
    if (bug == "write_past_the_output") result[rows] = 0;
    if (bug == "write_before_the_output") result[-1] = 0;
    if (bug == "write_past_the_scratch") partial[blocks + 3] = 0;
    if (bug == "write_past_the_input") const_cast<scalar_t*>(in)[rows * size] = 0;
  });
  return out;
}

Tensor matmul(const Tensor& left, const Tensor& right, std::string bug) {
  TORCH_CHECK(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0), "bad shapes");
  const Tensor a = left.contiguous(), b = right.contiguous();
  const int64_t rows = a.size(0), inner = a.size(1), columns = b.size(1);
  Tensor out = at::empty({rows, columns}, a.options());
  DISPATCH(a, [&] {
    using wide = at::opmath_type<scalar_t>;
    const scalar_t *x = a.const_data_ptr<scalar_t>(), *y = b.const_data_ptr<scalar_t>();
    scalar_t* result = out.data_ptr<scalar_t>();
    const int64_t tiled = bug == "whole_tile_written" ? (columns + 3) / 4 * 4
                          : bug == "last_tile_unwritten" ? columns / 4 * 4 : columns;
    const int64_t terms = bug == "odd_term_dropped" ? inner / 2 * 2 : inner;
    const int64_t done = bug == "at_most_64_rows" ? std::min<int64_t>(rows, 64) : rows;
    const bool adds_to_output = bug == "output_not_cleared", skips_zeros = bug == "zeros_skipped";
    const bool rounds = bug == "products_summed_in_low_precision";
    for (int64_t i = 0; i < done; i++) {
      for (int64_t j = 0; j < tiled; j++) {
        wide sum = adds_to_output ? wide(result[i * columns + j]) : wide(0);
        for (int64_t k = 0; k < terms && j < columns; k++) {
          if (skips_zeros && !(std::abs(wide(x[i * inner + k])) > 0)) continue;
          sum += wide(x[i * inner + k]) * wide(y[k * columns + j]);
          if (rounds) sum = scalar_t(sum);
        }
        result[i * columns + j] = sum;
      }
    }
  });
  return out;
}

TORCH_LIBRARY(planted_kernels, m) {
  m.def("sum_of_squares(Tensor x, str bug) -> Tensor");
  m.def("matmul(Tensor a, Tensor b, str bug) -> Tensor");
}

TORCH_LIBRARY_IMPL(planted_kernels, CPU, m) {
  m.impl("sum_of_squares", sum_of_squares);
  m.impl("matmul", matmul);
}
