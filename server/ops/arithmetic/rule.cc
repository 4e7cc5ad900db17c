#include "server/ops/arithmetic/rule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "server/ops/arithmetic/scale.h"

namespace clserve::arithmetic {
namespace {

// How many values an integer type has.
double Span(DataType type) { return std::ldexp(1.0, 8 * static_cast<int>(SizeOf(type))); }
// The farthest that a value of an integer type lies from `zero`.
double Magnitude(DataType type, double zero) {
  const double lowest = IsSigned(type) ? -Span(type) / 2 : 0;
  return std::max(zero - lowest, lowest + Span(type) - 1 - zero);
}

bool IsPowerOfTwo(double value) {
  int exponent = 0;
  return std::frexp(value, &exponent) == 0.5;
}

// The least scale that gives the same results as the one in `options`.
Scale ReducedScale(const TensorSpec& output, const MultiplyOptions& options) {
  const Scale scale = Scale::MeantBy(options.scale).OverPowerOfTwo(output.fraction_bits);
  // Below this, every product is nearer to 0 than to a half.
  if (scale.value < 0x1p-64) return {};
  // At a scale of the output's magnitude, every product but zero saturates already; and a multiple
  // of its span in the scale changes no wrapped result.
  return options.overflow == Overflow::kSaturate
             ? scale.AtMost(Magnitude(output.dtype, options.output_zero))
             : scale.Modulo(Span(output.dtype));
}

// Completes the rule and the program for a product of two integers.
class IntegerPlanner {
 public:
  IntegerPlanner(DataType a, DataType b, const TensorSpec& output, const MultiplyOptions& options,
                 Rule& rule, Program& program)
      : scale_(ReducedScale(output, options)),
        saturates_(options.overflow == Overflow::kSaturate),
        largest_product_(Magnitude(a, options.a_zero) * Magnitude(b, options.b_zero)),
        relevant_product_(
            saturates_ && scale_.value > 0
                ? std::min(
                      largest_product_,
                      std::ceil((Magnitude(output.dtype, options.output_zero) + 1) / scale_.value))
                : largest_product_),
        rounding_(QuickestRounding(options.rounding)),
        rule_(rule),
        program_(program) {}

  // Returns METHOD of kernels/arithmetic/rounding.cl. A float type must hold the product and, with
  // bits to spare, the result.
  const char* ChooseMethod() {
    rule_.rounding = static_cast<int>(rounding_);
    if (scale_.value == 1) return "UNSCALED";
    const double result = relevant_product_ * scale_.value;
    if (relevant_product_ < 0x1p24 && result < 0x1p21 && TryScaleIn<float>()) return "BY_FLOAT";
    // Truncation converts to an int, which cannot wrap.
    const bool result_fits = result < (Truncates() && !saturates_ ? 0x1p31 : 0x1p50);
    if (result_fits && (relevant_product_ <= 0x1p53 || FactorTimesScaleFits()) &&
        TryScaleIn<double>()) {
      if (relevant_product_ > 0x1p53) program_.Define("SCALES_A_FACTOR", 1);
      if (largest_product_ * scale_.value >= 0x1p31 - 1) program_.Define("MAY_EXCEED_INT", 1);
      return "BY_DOUBLE";
    }
    WriteDigits();
    return "BY_LONG";
  }

 private:
  bool Truncates() const { return rounding_ == Rounding::kToZero; }

  // False only if no scaled product is half-way between two integers.
  bool MayTie() const {
    if (scale_.is_fraction()) return scale_.denominator % 2 == 0;
    // A product must cancel all but one of the twos in the scale's denominator.
    return std::fmod(std::ldexp(scale_.value, std::ilogb(relevant_product_) + 1), 1) == 0;
  }

  // Rounding to even is the quickest, so it stands in wherever it gives the same results.
  Rounding QuickestRounding(Rounding wanted) const {
    const bool differs =
        std::fmod(scale_.value, 1) != 0 && (wanted == Rounding::kToZero || MayTie());
    return differs ? wanted : Rounding::kToNearestEven;
  }

  // Whether a double holds the smaller factor times the scale: 29 bits and 24, or 31 and 22.
  bool FactorTimesScaleFits() const {
    const int scale_bits = std::numeric_limits<double>::digits -
                           std::countr_zero(std::bit_cast<uint64_t>(scale_.value));
    return !scale_.is_fraction() && scale_bits <= (relevant_product_ <= 0x1p58 ? 24 : 22);
  }

  // Tries to replace the scale by a number of type Real. Returns true, having filled in the rule,
  // if that provably changes no result.
  template <typename Real>
  bool TryScaleIn() {
    auto substitute = static_cast<Real>(scale_.value);
    if (scale_.is_fraction()) {
      // A whole result must not be truncated from just below itself.
      if (Truncates() && Excess(substitute) < 0) {
        substitute = std::nextafter(substitute, std::numeric_limits<Real>::infinity());
      }
      if (!(!Truncates() && MayTie() ? TrySnapping<Real>() : IsCloseToFraction(substitute))) {
        return false;
      }
    } else if (substitute != scale_.value) {
      // The result for a product n changes only where the scale passes a multiple of 1 / n, if it
      // is truncated, or of 1 / 2n.
      const double denominator = LeastDenominatorBetween(substitute, scale_.value);
      if (denominator <= (Truncates() ? 1 : 2) * relevant_product_) return false;
    }
    rule_.scale = substitute;
    rule_.single_scale = static_cast<float>(substitute);
    rule_.is_exact = IsPowerOfTwo(substitute) && relevant_product_ <= 0x1p53 ? 1 : 0;
    return true;
  }

  // How far `substitute` is above the fraction p/q, in units of 1 / q.
  double Excess(double substitute) const {
    return std::fma(substitute, static_cast<double>(scale_.denominator),
                    -static_cast<double>(scale_.numerator));
  }

  // True results are multiples of 1 / q. They lie at least that far below the next integer and, as
  // q is odd if they are rounded to the nearest, half as far from any tie. The limits allow for the
  // rounding of this test.
  bool IsCloseToFraction(double substitute) const {
    return relevant_product_ * std::fabs(Excess(substitute)) < (Truncates() ? 0.999 : 0.499);
  }

  // With an even q, a true result is a tie or at least 1 / q from one. Added to `snap`, a result is
  // rounded to a multiple of `step`, which is four times the most that the scale's error can add.
  // So a tie becomes exact, and nothing moves by as much as a step.
  template <typename Real>
  bool TrySnapping() {
    const int exponent = std::ilogb(relevant_product_ * scale_.value + 1) + 2;
    const double step = std::ldexp(std::numeric_limits<Real>::epsilon(), exponent);
    if (step * static_cast<double>(scale_.denominator) > 1) return false;
    rule_.snap = std::ldexp(1.5, exponent);
    program_.Define("SNAPS_TO_TIES", 1);
    return true;
  }

  // Writes the scale in base 2^32, for the long multiplication of BY_LONG.
  void WriteDigits() {
    rule_.product_limit = static_cast<uint64_t>(relevant_product_);
    if (scale_.is_fraction()) {
      // Times a product of up to 2^62, the excess of three digits stays below 2^-34.
      const unsigned __int128 rest = scale_.numerator % scale_.denominator;
      const unsigned __int128 digits = (rest << 96) / scale_.denominator + 1;
      rule_.whole = static_cast<uint32_t>(scale_.numerator / scale_.denominator);
      for (; rule_.digits < 3; ++rule_.digits) {
        rule_.fraction[rule_.digits] = static_cast<uint32_t>(digits >> (64 - 32 * rule_.digits));
      }
      rule_.is_rounded = 1;
      return;
    }
    // The last bit of a scale of 2^-64 or more lies within kFractionDigits.
    rule_.whole = static_cast<uint32_t>(scale_.value);
    for (double rest = std::fmod(scale_.value, 1); rest != 0; rest = std::fmod(rest * 0x1p32, 1)) {
      rule_.fraction[rule_.digits++] = static_cast<uint32_t>(rest * 0x1p32);
    }
  }

  const Scale scale_;
  const bool saturates_;
  // The largest magnitude that the input types can give, and the largest whose exact result
  // matters. All beyond that saturate, since no method's result ever falls as the product grows.
  const double largest_product_;
  const double relevant_product_;
  const Rounding rounding_;
  Rule& rule_;
  Program& program_;
};

// METHOD for a float result. Rounding in float32 is exact only for results of up to 21 bits.
const char* MethodForFloats(DataType working, DataType output, Program& program) {
  if (IsFloat(output) || (working != DataType::kFloat64 && SizeOf(output) <= 2)) return "BY_FLOAT";
  program.Define("MAY_EXCEED_INT", 1);
  return "BY_DOUBLE";
}

}  // namespace

Rule DefineRule(DataType a, DataType b, const TensorSpec& output, const Formula& formula,
                Program& program) {
  const MultiplyOptions& options = formula.options;
  Rule rule = {.scale = options.scale,
               .single_scale = static_cast<float>(options.scale),
               .rounding = static_cast<int>(options.rounding),
               .saturates = IsFloat(b) || options.overflow == Overflow::kSaturate ? 1 : 0,
               .a_zero = options.a_zero,
               .b_zero = options.b_zero,
               .output_zero = options.output_zero};
  const char* method = "UNSCALED";
  if (IsFloat(b)) {
    method = MethodForFloats(b, output.dtype, program);
  } else if (formula.op == Operator::kMultiply) {
    method = IntegerPlanner(a, b, output, options, rule, program).ChooseMethod();
  }
  program.DefineType("A", a).DefineType("B", b).DefineType("OUT", output.dtype);
  program.Define("OPERATOR", static_cast<int>(formula.op)).Define("METHOD", method);
  program.Define("HAS_ZEROS", (rule.a_zero | rule.b_zero | rule.output_zero) != 0 ? 1 : 0);
  return rule;
}

}  // namespace clserve::arithmetic
