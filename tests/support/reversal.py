"""A kernel that reverses an array through shared memory, to trace and to debug."""

TOP = ".shared .align 4 .f32 s[64];"
ARRAYS = {"x": "f32[64]:in", "y": "f32[64]:out"}
REVERSE = """ld.global.f32 %f1, [%x_t];
    mov.u32 %r1, s;
    mad.lo.u32 %r2, %t, 4, %r1;
    st.shared.f32 [%r2], %f1;
    bar.sync 0;
    mad.lo.s32 %r2, %t, -4, %r1;
    ld.shared.f32 %f2, [%r2+252];
    setp.lt.u32 %p1, %t, 60;
    @%p1 lg2.approx.f32 %f2, %f2;
    st.global.f32 [%y_t], %f2;"""
