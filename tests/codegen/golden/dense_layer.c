// float32[8, 8] from matmul, add, max
KERNEL contraction_0(struct team team, const float *restrict x0, const float *restrict x1,
        const float *restrict x2, float *restrict y0) {
    EACH_PART(1) {
        for (int64_t i0 = 0; i0 < 2; i0++) {
            for (int64_t i1 = i0; i1 < i0 + 1; i1++) {
                f32x4 acc0 = splat_f32x4(0.0f);
                f32x4 acc1 = splat_f32x4(0.0f);
                f32x4 acc2 = splat_f32x4(0.0f);
                f32x4 acc3 = splat_f32x4(0.0f);
                f32x4 acc4 = splat_f32x4(0.0f);
                f32x4 acc5 = splat_f32x4(0.0f);
                f32x4 acc6 = splat_f32x4(0.0f);
                f32x4 acc7 = splat_f32x4(0.0f);
                for (int64_t i2 = 0; i2 < 32; i2++) {
                    const float v0 = x0[i1 * 128 + i2];
                    const f32x4 v1 = splat_f32x4(v0);
                    const f32x4 v2 = load_f32x4(&x1[i2 * 8]);
                    acc0 = (v1 * v2 + acc0);
                    const f32x4 v3 = load_f32x4(&x1[i2 * 8 + 4]);
                    acc1 = (v1 * v3 + acc1);
                    const float v4 = x0[i1 * 128 + i2 + 32];
                    const f32x4 v5 = splat_f32x4(v4);
                    acc2 = (v5 * v2 + acc2);
                    acc3 = (v5 * v3 + acc3);
                    const float v6 = x0[i1 * 128 + i2 + 64];
                    const f32x4 v7 = splat_f32x4(v6);
                    acc4 = (v7 * v2 + acc4);
                    acc5 = (v7 * v3 + acc5);
                    const float v8 = x0[i1 * 128 + i2 + 96];
                    const f32x4 v9 = splat_f32x4(v8);
                    acc6 = (v9 * v2 + acc6);
                    acc7 = (v9 * v3 + acc7);
                }
                const f32x4 v10 = load_f32x4(x2);
                float *p0 = &y0[i1 * 32];
                store_f32x4(&p0[0], at_least_f32x4((acc0 + v10), splat_f32x4(0.0f)));
                const f32x4 v11 = load_f32x4(&x2[4]);
                store_f32x4(&p0[4], at_least_f32x4((acc1 + v11), splat_f32x4(0.0f)));
                store_f32x4(&p0[8], at_least_f32x4((acc2 + v10), splat_f32x4(0.0f)));
                store_f32x4(&p0[12], at_least_f32x4((acc3 + v11), splat_f32x4(0.0f)));
                store_f32x4(&p0[16], at_least_f32x4((acc4 + v10), splat_f32x4(0.0f)));
                store_f32x4(&p0[20], at_least_f32x4((acc5 + v11), splat_f32x4(0.0f)));
                store_f32x4(&p0[24], at_least_f32x4((acc6 + v10), splat_f32x4(0.0f)));
                store_f32x4(&p0[28], at_least_f32x4((acc7 + v11), splat_f32x4(0.0f)));
            }
        }
    }
}

void tensoregg_run(void *const *arguments, void *const *weights, char *arena, int threads) {
    const struct team team = {0, 1};
    contraction_0(team, arguments[0], weights[0], weights[1], arguments[1]);
}
