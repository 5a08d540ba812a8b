//! The fixed entry points of the image, and the little that Rust needs of a C library.

use core::arch::global_asm;
use core::mem::offset_of;

use cordon_abi::agent::{
    BAIL, CODE, CONTROL, Control, ENTER_HANDLER, ENTRY, HANDLERS_END, LEAVE_HANDLER, LEFT_HANDLER, PROBE, PROBED, frame,
};

use crate::frame::Frame;

/// The saved state is at fixed addresses, so that bailing out needs no stack: the flags, the frame, then xmm0 to xmm15.
const FLAGS: u64 = CONTROL - 8;
const FRAME: u64 = FLAGS - size_of::<Frame>() as u64;
const VECTORS: u64 = FRAME - 256;
const _: () = assert!(VECTORS.is_multiple_of(16) && FRAME == cordon_abi::agent::SAVED_CALL);

/// What XSAVE is to take: x87, SSE, AVX and AVX-512.
const COMPONENTS: u32 = 0xe7;

global_asm!(
    r#"
    .section .text.start, "ax"
    .globl cordon_agent_start
cordon_agent_start:
    syscall
    ret

    .org {probe}
    lock or byte ptr [rdi], 0
    inc eax
    .org {probed}
    ret

    .org {bail}
    xor eax, eax
    jmp 2f

    .org {entry}
    mov [{frame}], rax
    mov [{frame} + 8], rdi
    mov [{frame} + 16], rsi
    mov [{frame} + 24], rdx
    mov [{frame} + 32], r10
    mov [{frame} + 40], r8
    mov [{frame} + 48], r9
    mov [{frame} + 56], rcx
    mov [{frame} + 64], rsp
    mov [{frame} + 72], rbx
    mov [{frame} + 80], rbp
    mov [{frame} + 88], r12
    mov [{frame} + 96], r13
    mov [{frame} + 104], r14
    mov [{frame} + 112], r15
    mov esp, {flags} + 8
    pushfq
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps [{vectors} + 16 * \n], xmm\n
    .endr
    cld
    mov esp, {vectors}
    mov edi, {frame}
    call {handle}

2:  # As `syscall` does, leave the return address in rcx and the flags in r11.
    mov rcx, [{frame} + 56]
    test al, al
    jnz 3f
    sub rcx, 2
3:  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps xmm\n, [{vectors} + 16 * \n]
    .endr
    mov rax, [{frame}]
    mov rdi, [{frame} + 8]
    mov rsi, [{frame} + 16]
    mov rdx, [{frame} + 24]
    mov r10, [{frame} + 32]
    mov r8, [{frame} + 40]
    mov r9, [{frame} + 48]
    mov rbx, [{frame} + 72]
    mov rbp, [{frame} + 80]
    mov r12, [{frame} + 88]
    mov r13, [{frame} + 96]
    mov r14, [{frame} + 104]
    mov r15, [{frame} + 112]
    mov esp, {flags}
    mov r11, [rsp]
    popfq
    mov rsp, [{frame} + 64]
    jmp rcx

    .org {enter_handler}
    mov dword ptr [{in_handler}], 1
    mov eax, {components}
    xor edx, edx
    xsave64 [rcx]
    xrstor64 [rip + 6f]
    lea rdx, [rsp + {ucontext}]
    xor eax, eax
    jmp r11

    .org {leave_handler}
    mov rax, [rsp - 8 + {mask}]
    cmp rax, [rsp - 8 + {spare}]
    je 4f
    hlt
4:  mov rcx, [rsp - 8 + {area}]
    mov eax, {components}
    xor edx, edx
    xrstor64 [rcx]
    jmp 5f

    .org {left_handler}
5:  mov dword ptr [{in_handler}], 0
    add rsp, {registers} - 8
    mov rax, [rsp + 8 * 16]
    mov [{frame}], rax
    .irp name, r8,r9,r10,r11,r12,r13,r14,r15,rdi,rsi,rbp,rbx,rdx,rax,rcx
    pop \name
    .endr
    push qword ptr [rsp + 16]
    popfq
    pop rsp
    jmp [{frame}]

    # An XSAVE area with nothing in use, and the usual MXCSR.
    .org {handlers_end}
6:  .zero 24
    .long 0x1f80
    .zero 576 - 28

    .text
    .globl memcpy, memset, bcmp, rust_eh_personality
memcpy:
    mov rax, rdi
    mov rcx, rdx
    rep movsb
    ret
memset:
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret
bcmp:
    xor eax, eax
    mov rcx, rdx
    repe cmpsb
    setne al
    ret
rust_eh_personality:
    ud2
    "#,
    probe = const PROBE - CODE,
    probed = const PROBED - CODE,
    bail = const BAIL - CODE,
    entry = const ENTRY - CODE,
    enter_handler = const ENTER_HANDLER - CODE,
    leave_handler = const LEAVE_HANDLER - CODE,
    left_handler = const LEFT_HANDLER - CODE,
    handlers_end = const HANDLERS_END - CODE,
    in_handler = const CONTROL + offset_of!(Control, in_handler) as u64,
    components = const COMPONENTS,
    ucontext = const frame::UCONTEXT,
    registers = const frame::REGISTERS,
    area = const frame::AREA,
    spare = const frame::SPARE,
    mask = const frame::MASK,
    flags = const FLAGS,
    frame = const FRAME,
    vectors = const VECTORS,
    handle = sym crate::handle,
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the monitor takes any fault in the agent as a wish to decline.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}
