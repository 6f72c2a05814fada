#pragma once

#include <array>

// What the elementary functions of vectors need to know of each type. The polynomials are
// minimax fits of relative error, with the constant coefficient first.

namespace regrad::kernels {

template <class T>
struct Precision;

template <>
struct Precision<float> {
  /// log 2, as a part whose product with any exponent is exact, and the rest.
  static constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;
  /// exp is 0 below the first, normal from the second on, and infinite at the third.
  static constexpr float kExpVanishes = -104, kExpIsNormal = -87.33f, kExpOverflows = 89;
  static constexpr float kTanhIsOne = 10;
  /// (expm1(r) - r) / r^2, for |r| <= log(2) / 2
  static constexpr std::array kExpm1 = {0.49999997f, 0.166665435f, 0.0416675061f, 0.00836653914f,
                                        0.00138642068f};
  /// (log1p(f) - f) / f^2, for 1 + f from sqrt(1/2) to sqrt(2)
  static constexpr std::array kLog1p = {-0.499999881f, 0.333333254f,  -0.250016004f,
                                        0.200020015f,  -0.166087538f, 0.141811505f,
                                        -0.132447615f, 0.129092023f,  -0.0762357861f};

  /// Their sum is pi. Past the angle, they are too few.
  static constexpr float kPiHigh = 0x1.921fb6p+1f, kPiMiddle = -0x1.777a5cp-24f,
                         kPiLow = -0x1.ee59dap-49f;
  static constexpr float kLargestReducedAngle = 0x1p17f;
  /// (sin(r) - r) / r^3 in r^2, for |r| <= pi / 2
  static constexpr std::array kSine = {-0.166666582f, 0.00833303388f, -0.000198072885f,
                                       2.60072284e-06f};

  /// erf(a) / a - 1 in a^2, for a <= 1
  static constexpr std::array kErf = {0.128379166f,   -0.37612626f,   0.112835832f,
                                      -0.0268536918f, 0.00518807396f, -0.00080078782f,
                                      7.8461082e-05f};
  /// Where exp(-a^2 / 2) is about to turn subnormal.
  static constexpr float kBellReach = 13.1f;
  /// (1 - Phi(a)) exp(a^2 / 2) / t in t - 1/2, with t = 1 / (1 + kTailScale a), up to that reach
  static constexpr float kTailScale = 0.3125f;
  static constexpr std::array kTail = {0.229964942f,   0.333628416f,    0.33230713f,
                                       0.185026944f,   -0.00834379997f, -0.0815985873f,
                                       -0.0119936168f, 0.0351544172f};
};

template <>
struct Precision<double> {
  static constexpr double kLog2High = 0x1.62e42feep-1, kLog2Low = 0x1.a39ef35793c76p-33;
  static constexpr double kExpVanishes = -746, kExpIsNormal = -708.39, kExpOverflows = 710;
  static constexpr double kTanhIsOne = 20;
  static constexpr std::array kExpm1 = {
      0.5000000000000006,    0.16666666666666594,   0.04166666666657379,    0.008333333333385682,
      0.0013888888932365596, 0.0001984126972969575, 2.4801504417092847e-05, 2.755739643096493e-06,
      2.762635129936206e-07, 2.5057655813041768e-08};
  static constexpr std::array kLog1p = {-0.5,
                                        0.333333333333335,
                                        -0.24999999999999098,
                                        0.19999999999934515,
                                        -0.16666666666867097,
                                        0.14285714294938381,
                                        -0.1249999998684664,
                                        0.1111111046480555,
                                        -0.1000000012950438,
                                        0.09090934788832328,
                                        -0.08333353394361143,
                                        0.07691698276711866,
                                        -0.07141864263195043,
                                        0.06675199371167331,
                                        -0.06271194930467926,
                                        0.058188841022695656,
                                        -0.05319466258320309,
                                        0.054030386963150046,
                                        -0.06286448485395231,
                                        0.05739781364203048,
                                        -0.024559049728588966};

  static constexpr double kPiHigh = 0x1.921fb54442d18p+1, kPiMiddle = 0x1.1a62633145c07p-53,
                          kPiLow = -0x1.f1976b7ed8fbcp-109;
  static constexpr double kLargestReducedAngle = 0x1p30;
  static constexpr std::array kSine = {-0.16666666666666666,    0.008333333333333208,
                                       -0.00019841269841213365, 2.7557319211741544e-06,
                                       -2.5052106921048594e-08, 1.60589418587282e-10,
                                       -7.643041907426367e-13,  2.72165799076756e-15};

  static constexpr std::array kErf = {
      0.1283791670955126,      -0.3761263890318388,     0.11283791670958988,
      -0.02686617064565945,    0.005223977629433242,    -0.0008548327206759271,
      0.00012055338340152487,  -1.4925750824645963e-05, 1.6463269389967667e-06,
      -1.6372437542639925e-07, 1.4797900175702733e-08,  -1.1871999225907512e-09,
      6.751264903437805e-11};
  static constexpr double kBellReach = 37.5;
  static constexpr double kTailScale = 0.3125;
  static constexpr std::array kTail = {
      0.22996496164366353,   0.33362762606489066,   0.3323006962812785,    0.18508554839013,
      -0.00810157213372028,  -0.08285828918155191,  -0.014564920060707712, 0.0458173722195922,
      0.007073670152896027,  -0.032180608599685,    0.0031730335506737956, 0.023703588841901452,
      -0.01286940181977687,  -0.013607504288139432, 0.01936773372659583,   0.00010157410046677363,
      -0.018755239217021807, 0.01355314881810264,   0.00908807910576208,   -0.01926663364807912,
      0.0036597891634863235, 0.011587232678111143,  -0.006724384329098498, -0.00041625167245051386};
};

}  // namespace regrad::kernels
