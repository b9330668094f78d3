// float32[256, 64] from reduce_max, sub, exp, reduce_add, div
KERNEL map_0(struct team team, const float *restrict x0, float *restrict s0, float *restrict s1,
        float *restrict s2, float *restrict y0) {
    EACH_PART(2) {
        for (int64_t i0 = part * 8; i0 < part * 8 + 8; i0++) {
            for (int64_t i1 = 0; i1 < 16; i1++) {
                f32x4 acc0 = splat_f32x4((-__builtin_inff()));
                f32x4 acc1 = splat_f32x4((-__builtin_inff()));
                f32x4 acc2 = splat_f32x4((-__builtin_inff()));
                f32x4 acc3 = splat_f32x4((-__builtin_inff()));
                for (int64_t i2 = 0; i2 < 4; i2++) {
                    const f32x4 v0 = max_f32x4(acc0, load_f32x4(&x0[i0 * 1024 + i1 * 64 + i2 * 16]));
                    acc0 = v0;
                    const f32x4 v1 = max_f32x4(acc1, load_f32x4(&x0[i0 * 1024 + i1 * 64 + i2 * 16 + 4]));
                    acc1 = v1;
                    const f32x4 v2 = max_f32x4(acc2, load_f32x4(&x0[i0 * 1024 + i1 * 64 + i2 * 16 + 8]));
                    acc2 = v2;
                    const f32x4 v3 = max_f32x4(acc3, load_f32x4(&x0[i0 * 1024 + i1 * 64 + i2 * 16 + 12]));
                    acc3 = v3;
                }
                const float v4 = reduce_max_f32x4(max_f32x4(max_f32x4(acc0, acc1), max_f32x4(acc2, acc3)));
                s0[i1] = v4;
            }
            for (int64_t i3 = 0; i3 < 16; i3++) {
                for (int64_t i4 = 0; i4 < 16; i4++) {
                    const f32x4 v5 = (load_f32x4(&x0[i0 * 1024 + i3 * 64 + i4 * 4]) - splat_f32x4(s0[i3]));
                    store_f32x4(&s1[i3 * 64 + i4 * 4], exp_f32x4(v5));
                }
            }
            for (int64_t i5 = 0; i5 < 16; i5++) {
                f32x4 acc4 = splat_f32x4(0.0f);
                f32x4 acc5 = splat_f32x4(0.0f);
                f32x4 acc6 = splat_f32x4(0.0f);
                f32x4 acc7 = splat_f32x4(0.0f);
                for (int64_t i6 = 0; i6 < 4; i6++) {
                    acc4 = (acc4 + load_f32x4(&s1[i5 * 64 + i6 * 16]));
                    acc5 = (acc5 + load_f32x4(&s1[i5 * 64 + i6 * 16 + 4]));
                    acc6 = (acc6 + load_f32x4(&s1[i5 * 64 + i6 * 16 + 8]));
                    acc7 = (acc7 + load_f32x4(&s1[i5 * 64 + i6 * 16 + 12]));
                }
                s2[i5] = reduce_add_f32x4(((acc4 + acc5) + (acc6 + acc7)));
            }
            for (int64_t i7 = 0; i7 < 16; i7++) {
                for (int64_t i8 = 0; i8 < 16; i8++) {
                    store_f32x4(&y0[i0 * 1024 + i7 * 64 + i8 * 4], (load_f32x4(&s1[i7 * 64 + i8 * 4]) / splat_f32x4(s2[i7])));
                }
            }
        }
    }
}


void tensoregg_run(void *const *arguments, void *const *weights, char *arena, int threads) {
    struct barrier barrier = BARRIER;
    struct attendance attendance = call_team(threads);
    #pragma omp parallel num_threads(attendance.threads)
    {
        attendance.gathered = nanoseconds();
        const struct team team = TEAM;
        char *scratch = arena + 0 + (int64_t)team.thread * 8192;
        map_0(team, arguments[0], (void *)&scratch[0], (void *)&scratch[64],
                (void *)&scratch[4160], arguments[1]);
        attendance.finished = nanoseconds();
        meet(&barrier, team);
    }
    review(&attendance);
}
