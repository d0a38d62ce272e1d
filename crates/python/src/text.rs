//! Formats numbers, several times faster than Python does.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;

/// Returns a line of comma-separated, shortest round-trip decimals per row. NaN is an empty field.
#[pyfunction]
pub fn format_rows(values: PyReadonlyArray2<f64>) -> String {
    let (mut buffer, mut text) = (ryu::Buffer::new(), String::new());
    for row in values.as_array().rows() {
        for &value in row {
            if !value.is_nan() {
                text += buffer.format(value).trim_end_matches(".0");
            }
            text.push(',');
        }
        text.pop();
        text.push('\n');
    }
    text
}
