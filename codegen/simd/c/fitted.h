// Written by tools/fit_polynomials.py. Do not edit.

#define ERF_PIECES_PER_UNIT_32 3.875e+00
#define LOG2_E_32 1.442695e+00
#define LOG10_E_32 4.342945e-01
#define LN2_32 6.931472e-01
#define TWO_OVER_PI_32 6.3661975e-01
#define ERF_LIMIT_32 3.96875e+00
#define LN2_HIGH_32 6.9314575e-01
#define LN2_LOW_32 1.4286068e-06
#define LOG10_2_HIGH_32 3.010254e-01
#define LOG10_2_LOW_32 4.605039e-06
#define TWO_THIRDS_HIGH_32 6.666666e-01
#define TWO_THIRDS_LOW_32 3.973643e-08
#define QUARTER_PI_HIGH_32 7.85398e-01
#define QUARTER_PI_LOW_32 1.5695824e-07
#define HALF_PI_HIGH_32 1.5707963e+00
#define HALF_PI_MIDDLE_32 7.5497894e-08
#define HALF_PI_LOW_32 5.390303e-15
#define LOG2_E_64 1.4426950408889634e+00
#define LOG10_E_64 4.342944819032518e-01
#define LN2_64 6.931471805599453e-01
#define TWO_OVER_PI_64 6.366197723675814e-01
#define ERF_LIMIT_64 6.0e+00
#define LN2_HIGH_64 6.931471805598903e-01
#define LN2_LOW_64 5.497923018708371e-14
#define LOG10_2_HIGH_64 3.0102999566395283e-01
#define LOG10_2_LOW_64 2.8363394551044964e-14
#define TWO_THIRDS_HIGH_64 6.666666666666666e-01
#define TWO_THIRDS_LOW_64 3.700743415417188e-17
#define QUARTER_PI_HIGH_64 7.853981633974483e-01
#define QUARTER_PI_LOW_64 3.061616997868383e-17
#define HALF_PI_HIGH_64 1.5707963267948966e+00
#define HALF_PI_MIDDLE_64 6.123233995736765e-17
#define HALF_PI_LOW_64 1.082856673921914e-32

// exp(x) = 1 + x + x^2 p(x)
INLINE V exp_polynomial_f32(V x) {
    V p = splat(1.3745016e-03);
    p = fma(p, x, 8.368949e-03);
    p = fma(p, x, 4.1669652e-02);
    p = fma(p, x, 1.6666518e-01);
    p = fma(p, x, 4.9999988e-01);
    return p;
}

// exp(x) = 1 + x + x^2 p(x)
INLINE V exp_polynomial_f64(V x) {
    V square = x * x;
    V odd = splat(2.5020109549608124e-08);
    odd = fma(odd, square, 2.7557521605877532e-06);
    odd = fma(odd, square, 1.9841269581185632e-04);
    odd = fma(odd, square, 8.33333333345868e-03);
    odd = fma(odd, square, 1.6666666666666471e-01);
    V even = splat(2.763092445881577e-07);
    even = fma(even, square, 2.480149099183823e-05);
    even = fma(even, square, 1.388888894594937e-03);
    even = fma(even, square, 4.1666666666519685e-02);
    return fma(fma(even, x, odd), x, 5.000000000000012e-01);
}

// expm1(x) = x + x^2 p(x)
INLINE V expm1_polynomial_f32(V x) {
    V p = splat(1.3862432e-03);
    p = fma(p, x, 8.366679e-03);
    p = fma(p, x, 4.1667525e-02);
    p = fma(p, x, 1.6666542e-01);
    p = fma(p, x, 4.9999997e-01);
    return p;
}

// expm1(x) = x + x^2 p(x)
INLINE V expm1_polynomial_f64(V x) {
    V square = x * x;
    V odd = splat(2.5109136316284174e-08);
    odd = fma(odd, square, 2.7557243892450598e-06);
    odd = fma(odd, square, 1.9841269886485414e-04);
    odd = fma(odd, square, 8.333333333321463e-03);
    odd = fma(odd, square, 1.6666666666666677e-01);
    V even = splat(2.0886613647092174e-09);
    even = fma(even, square, 2.755736189623469e-07);
    even = fma(even, square, 2.4801587227586454e-05);
    even = fma(even, square, 1.3888888888928328e-03);
    even = fma(even, square, 4.16666666666666e-02);
    return fma(fma(even, x, odd), x, 5.0e-01);
}

// 2^x = 1 + x p(x)
INLINE V exp2_polynomial_f32(V x) {
    V p = splat(1.5238006e-04);
    p = fma(p, x, 1.3391137e-03);
    p = fma(p, x, 9.618841e-03);
    p = fma(p, x, 5.5503592e-02);
    p = fma(p, x, 2.4022645e-01);
    p = fma(p, x, 6.931472e-01);
    return p;
}

// 2^x = 1 + x p(x)
INLINE V exp2_polynomial_f64(V x) {
    V square = x * x;
    V odd = splat(7.073826046303358e-09);
    odd = fma(odd, square, 1.3215435001110848e-06);
    odd = fma(odd, square, 1.5403530457765014e-04);
    odd = fma(odd, square, 9.618129107593498e-03);
    odd = fma(odd, square, 2.4022650695910133e-01);
    V even = splat(4.449955477539561e-10);
    even = fma(even, square, 1.0178086773687693e-07);
    even = fma(even, square, 1.5252733805508415e-05);
    even = fma(even, square, 1.3333558146380658e-03);
    even = fma(even, square, 5.550410866482226e-02);
    return fma(fma(even, x, odd), x, 6.931471805599453e-01);
}

// 2 atanh(s) = 2 s + s^3 p(s^2)
INLINE V log_polynomial_f32(V x) {
    V p = splat(3.036177e-01);
    p = fma(p, x, 3.995774e-01);
    p = fma(p, x, 6.666695e-01);
    return p;
}

// 2 atanh(s) = 2 s + s^3 p(s^2)
INLINE V log_polynomial_f64(V x) {
    V p = splat(1.383855697621238e-01);
    p = fma(p, x, 1.3174248488820167e-01);
    p = fma(p, x, 1.5391074498606766e-01);
    p = fma(p, x, 1.8181666966945717e-01);
    p = fma(p, x, 2.2222224279737943e-01);
    p = fma(p, x, 2.8571428555954054e-01);
    p = fma(p, x, 4.0000000000056324e-01);
    p = fma(p, x, 6.66666666666666e-01);
    return p;
}

// 2 atanh(s) = 2 s + 2/3 s^3 + s^5 p(s^2)
INLINE V pow_polynomial_f32(V x) {
    V p = splat(1.9914891e-01);
    p = fma(p, x, 2.2155912e-01);
    p = fma(p, x, 2.857246e-01);
    p = fma(p, x, 3.9999995e-01);
    return p;
}

// 2 atanh(s) = 2 s + 2/3 s^3 + s^5 p(s^2)
INLINE V pow_polynomial_f64(V x) {
    V p = splat(1.2574785659128496e-01);
    p = fma(p, x, 1.1591746873403755e-01);
    p = fma(p, x, 1.3341190820835036e-01);
    p = fma(p, x, 1.5384404766954385e-01);
    p = fma(p, x, 1.8181821570030193e-01);
    p = fma(p, x, 2.2222222190661872e-01);
    p = fma(p, x, 2.857142857158138e-01);
    p = fma(p, x, 3.9999999999999714e-01);
    return p;
}

// sinh(a) = a + a^3 p(a^2)
INLINE V sinh_polynomial_f32(V x) {
    V p = splat(2.0372833e-04);
    p = fma(p, x, 8.330274e-03);
    p = fma(p, x, 1.6666716e-01);
    return p;
}

// sinh(a) = a + a^3 p(a^2)
INLINE V sinh_polynomial_f64(V x) {
    V p = splat(7.765916630596675e-13);
    p = fma(p, x, 1.6056999965204122e-10);
    p = fma(p, x, 2.5052126861989364e-08);
    p = fma(p, x, 2.7557319130352524e-06);
    p = fma(p, x, 1.9841269841531245e-04);
    p = fma(p, x, 8.33333333333297e-03);
    p = fma(p, x, 1.6666666666666669e-01);
    return p;
}

// sin(r) = r + r^3 p(r^2)
INLINE V sin_polynomial_f32(V x) {
    V p = splat(-1.9509229e-04);
    p = fma(p, x, 8.332113e-03);
    p = fma(p, x, -1.6666654e-01);
    return p;
}

// sin(r) = r + r^3 p(r^2)
INLINE V sin_polynomial_f64(V x) {
    V p = splat(1.5893921565770344e-10);
    p = fma(p, x, -2.5050708229942946e-08);
    p = fma(p, x, 2.7557313370040503e-06);
    p = fma(p, x, -1.9841269828864183e-04);
    p = fma(p, x, 8.3333333333212e-03);
    p = fma(p, x, -1.6666666666666627e-01);
    return p;
}

// cos(r) = 1 + r^2 p(r^2)
INLINE V cos_polynomial_f32(V x) {
    V p = splat(2.4431185e-05);
    p = fma(p, x, -1.3887304e-03);
    p = fma(p, x, 4.1666646e-02);
    p = fma(p, x, -5.0e-01);
    return p;
}

// cos(r) = 1 + r^2 p(r^2)
INLINE V cos_polynomial_f64(V x) {
    V p = splat(-1.1356449789194224e-11);
    p = fma(p, x, 2.087565966203767e-09);
    p = fma(p, x, -2.7557313867548027e-07);
    p = fma(p, x, 2.4801587287729904e-05);
    p = fma(p, x, -1.388888888887116e-03);
    p = fma(p, x, 4.166666666666658e-02);
    p = fma(p, x, -5.0e-01);
    return p;
}

// atan(t) = t + t^3 p(t^2)
INLINE V atan_polynomial_f32(V x) {
    V p = splat(-5.1120285e-02);
    p = fma(p, x, 1.0147061e-01);
    p = fma(p, x, -1.4172162e-01);
    p = fma(p, x, 1.9993974e-01);
    p = fma(p, x, -3.3333227e-01);
    return p;
}

// atan(t) = t + t^3 p(t^2)
INLINE V atan_polynomial_f64(V x) {
    V square = x * x;
    V odd = splat(1.00826203482549e-02);
    odd = fma(odd, square, 4.183099742305275e-02);
    odd = fma(odd, square, 5.857988006782397e-02);
    odd = fma(odd, square, 7.692068653857718e-02);
    odd = fma(odd, square, 1.1111110643283645e-01);
    odd = fma(odd, square, 1.99999999998974e-01);
    V even = splat(-2.7383355414861636e-02);
    even = fma(even, square, -5.1207143392301445e-02);
    even = fma(even, square, -6.663761134535458e-02);
    even = fma(even, square, -9.090895876504297e-02);
    even = fma(even, square, -1.428571427595821e-01);
    return fma(fma(even, x, odd), x, -3.3333333333332954e-01);
}

// erf(a) = a + a p(a^2)
INLINE V erf_polynomial_f32(V x) {
    V p = splat(7.842288e-05);
    p = fma(p, x, -8.006793e-04);
    p = fma(p, x, 5.1879627e-03);
    p = fma(p, x, -2.6853643e-02);
    p = fma(p, x, 1.12835824e-01);
    p = fma(p, x, -3.7612626e-01);
    p = fma(p, x, 1.2837917e-01);
    return p;
}

// erf(a) = a + a p(a^2)
INLINE V erf_polynomial_f64(V x) {
    V square = x * x;
    V odd = splat(-7.764805895007783e-10);
    odd = fma(odd, square, -1.6204216644959769e-07);
    odd = fma(odd, square, -1.4924685750072198e-05);
    odd = fma(odd, square, -8.548325870703971e-04);
    odd = fma(odd, square, -2.686617064289931e-02);
    odd = fma(odd, square, -3.7612638903183454e-01);
    V even = splat(1.370256913134439e-08);
    even = fma(even, square, 1.6446833684025832e-06);
    even = fma(even, square, 1.2055292035174393e-04);
    even = fma(even, square, 5.223977604689966e-03);
    even = fma(even, square, 1.1283791670942442e-01);
    return fma(fma(even, x, odd), x, 1.2837916709551256e-01);
}

// erfc(1 + x) = 2^p(x)
INLINE V erfc_polynomial_f32(V x) {
    V p = splat(2.6225424e-04);
    p = fma(p, x, -2.6110185e-03);
    p = fma(p, x, 1.4232739e-02);
    p = fma(p, x, -5.984702e-02);
    p = fma(p, x, -1.2163708e+00);
    p = fma(p, x, -3.8072233e+00);
    p = fma(p, x, -2.6684167e+00);
    return p;
}

// erfc(1 + x) = 2^p(x)
INLINE V erfc_polynomial_f64(V x) {
    V square = x * x;
    V odd = splat(-5.045624274038605e-10);
    odd = fma(odd, square, -1.9114043762531695e-08);
    odd = fma(odd, square, 4.356071805462505e-07);
    odd = fma(odd, square, 1.414222302032622e-05);
    odd = fma(odd, square, 3.800930571631225e-05);
    odd = fma(odd, square, -2.8535016845911256e-03);
    odd = fma(odd, square, -5.9959989912423524e-02);
    odd = fma(odd, square, -3.8072253458534826e+00);
    V even = splat(2.416550150404317e-11);
    even = fma(even, square, 4.4515944418817175e-09);
    even = fma(even, square, 8.443378326408578e-09);
    even = fma(even, square, -3.266085709782483e-06);
    even = fma(even, square, -3.937719250206165e-05);
    even = fma(even, square, 3.4234887996609687e-04);
    even = fma(even, square, 1.4475748763256155e-02);
    even = fma(even, square, -1.2163466576923434e+00);
    return fma(fma(even, x, odd), x, -2.6684166967816e+00);
}

// erf((piece + x) / ERF_PIECES_PER_UNIT)
INLINE V erf_piece_f32(U piece, V x) {
    V p = lookup((W){1.2439303e-04, 8.975274e-05, 4.753435e-06, -6.361177e-05, -7.734554e-05,
        -4.7795344e-05, -1.0991038e-05, 1.03914535e-05, 1.4803761e-05, 1.0678137e-05, 5.5653204e-06,
        2.2813424e-06, 7.6303513e-07, 2.1248053e-07, 4.984007e-08, 9.925109e-09}, piece);
    p = fma(p, x, lookup((W){4.214161e-06, 5.7241233e-04, 8.091703e-04, 6.3753274e-04, 2.592284e-04,
        -6.355126e-05, -2.0745392e-04, -2.0299414e-04, -1.3304487e-04, -7.0116956e-05,
        -2.9318307e-05, -9.123181e-06, -4.229614e-06, -4.9370055e-07, 1.1330737e-06,
        -8.3180333e-07}, piece));
    p = fma(p, x, lookup((W){-6.4656255e-03, -5.2424693e-03, -2.3144833e-03, 7.051774e-04,
        2.5191316e-03, 2.8495153e-03, 2.2310494e-03, 1.366981e-03, 6.853866e-04, 2.874089e-04,
        1.02050595e-04, 3.0922434e-05, 8.038207e-06, 1.7992206e-06, 3.4773285e-07, 5.8150295e-08},
        piece));
    p = fma(p, x, lookup((W){1.7223782e-07, -1.8142797e-02, -2.9714955e-02, -3.1949073e-02,
        -2.6726307e-02, -1.8346498e-02, -1.0582662e-02, -5.1941425e-03, -2.186426e-03,
        -7.923237e-04, -2.4830998e-04, -6.776169e-05, -1.5503649e-05, -3.3335225e-06, -9.837186e-07,
        1.6087282e-07}, piece));
    p = fma(p, x, lookup((W){2.9119462e-01, 2.7243352e-01, 2.2309615e-01, 1.5991083e-01,
        1.0032703e-01, 5.509503e-02, 2.6482636e-02, 1.11420285e-02, 4.103191e-03, 1.3226151e-03,
        3.7316396e-04, 9.2155315e-05, 1.9920286e-05, 3.7689945e-06, 6.2418064e-07, 9.047948e-08},
        piece));
    p = fma(p, x, lookup((W){0.0e+00, 2.8485748e-01, 5.345589e-01, 7.264286e-01, 8.5566413e-01,
        9.3196756e-01, 9.7145766e-01, 9.893723e-01, 9.9649596e-01, 9.989788e-01, 9.997373e-01,
        9.9994045e-01, 9.999881e-01, 9.999979e-01, 9.999997e-01, 9.9999994e-01}, piece));
    return p;
}
