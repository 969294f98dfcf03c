//! Hands a running test over to libFuzzer.

use std::{
    cell::OnceCell,
    env,
    ffi::{CString, c_char, c_int},
    fs, process, ptr,
};

type Check = Box<dyn Fn(&[u8]) -> bool>;
type Mutate = Box<dyn Fn(&mut Vec<u8>, u32)>;

thread_local!(static TARGET: OnceCell<(Check, Mutate)> = const { OnceCell::new() });

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET.with(|target| target.get().expect("`run` has set it").0(input));
});

// Half of the mutations are libFuzzer's, which learn from the comparisons that the code makes.
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    if random.is_multiple_of(2) {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let mut input: Vec<u8> = data[..size].to_vec();
    TARGET.with(|target| target.get().expect("`run` has set it").1(&mut input, random));
    input.truncate(max_size);
    data[..input.len()].copy_from_slice(&input);
    input.len()
});

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        argc: *mut c_int,
        argv: *mut *mut *mut c_char,
        callback: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
}

/// Fuzzes in the current folder, with the flags in `FUZZ_FLAGS`, and ends the process.
pub fn run(
    seeds: &[Vec<u8>],
    check: impl Fn(&[u8]) -> bool + 'static,
    mutate: impl Fn(&mut Vec<u8>, u32) + 'static,
) -> ! {
    fs::create_dir_all("corpus").expect("the folder is writable");
    for (n, seed) in seeds.iter().enumerate() {
        fs::write(format!("corpus/seed-{n}"), seed).expect("the folder is writable");
    }
    TARGET.with(|slot| _ = slot.set((Box::new(check), Box::new(mutate))));

    let words = format!("fuzz {} corpus", env::var("FUZZ_FLAGS").unwrap_or_default());
    let leak = |word| CString::new(word).expect("a variable holds no NUL").into_raw();
    let mut words = Vec::from_iter(words.split_whitespace().map(leak).chain([ptr::null_mut()]));
    let (mut argc, mut argv) = (words.len() as c_int - 1, words.as_mut_ptr());
    // SAFETY: `argv` is `argc` strings that are never freed and then a null, and `words` outlives
    // the call.
    process::exit(unsafe { LLVMFuzzerRunDriver(&mut argc, &mut argv, LLVMFuzzerTestOneInput) })
}
