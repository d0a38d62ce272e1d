//! One directory per family of methods.

pub mod adaptive;
pub(crate) mod admm;
pub(crate) mod sold;
pub(crate) mod tensor;
#[cfg(test)]
pub(crate) mod test_utils;
