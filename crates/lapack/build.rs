//! Links Accelerate, the system's OpenBLAS, or that of the Python package `scipy-openblas32`.

use std::{env, fs, path::PathBuf, process::Command};

const LIBRARY: &str = "libscipy_openblas.so";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("macos") {
        println!("cargo::rustc-link-lib=framework=Accelerate");
        return;
    }
    if cfg!(feature = "system") {
        println!("cargo::rustc-link-lib=dylib=openblas");
        return;
    }
    // pip deletes its build environment while cargo caches this script's output, so keep a copy.
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::copy(find_library_directory().join(LIBRARY), output_directory.join(LIBRARY))
        .expect("scipy-openblas32 contains libscipy_openblas.so");
    println!("cargo::rustc-link-search=native={}", output_directory.display());
    println!("cargo::rustc-link-lib=dylib=scipy_openblas");
}

fn find_library_directory() -> PathBuf {
    let python = env::var("PYO3_PYTHON").unwrap_or_else(|_| "python3".into());
    let query = "import scipy_openblas32 as blas; print(blas.get_lib_dir(), end='')";
    match Command::new(&python).args(["-c", query]).output() {
        Ok(output) if output.status.success() => {
            String::from_utf8_lossy(&output.stdout).into_owned().into()
        }
        _ => panic!(
            "OpenBLAS was not found: run `{python} -m pip install scipy-openblas32`, or enable \
             the feature `system-blas` of fastrpca"
        ),
    }
}
