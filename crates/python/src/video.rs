//! The pixel kernels for video.

use fastrpca::Matrix;
use fastrpca::video::{
    self, Background, Detector, Grid, InterruptCheck, OnlineState, UpdateRates, Video,
};
use numpy::{
    IntoPyArray, PyArray1, PyArray2, PyArray3, PyReadonlyArray1, PyReadonlyArray2,
    PyReadonlyArray3, PyReadwriteArray1, PyReadwriteArray3,
};
use pyo3::prelude::*;

use crate::errors::{run_without_gil, to_python_error};

type Vector<'py> = PyReadonlyArray1<'py, f32>;

#[derive(FromPyObject)]
enum FrameRows<'py> {
    U8(PyReadonlyArray2<'py, u8>),
    U16(PyReadonlyArray2<'py, u16>),
    F32(PyReadonlyArray2<'py, f32>),
}

/// The fields of the package's `FrameMatrix`.
#[derive(FromPyObject)]
pub struct FrameMatrix<'py> {
    rows: FrameRows<'py>,
    height: usize,
    width: usize,
    channels: usize,
    cell: usize,
    threads: Option<usize>,
    magnitude: f32,
}

impl FrameMatrix<'_> {
    fn run_kernel<R: Send>(
        &self,
        py: Python,
        kernel: impl FnOnce(Video, InterruptCheck) -> fastrpca::Result<R> + Send,
    ) -> PyResult<R> {
        let &Self { height, width, channels, cell, threads, magnitude, .. } = self;
        let matrix = match &self.rows {
            FrameRows::U8(rows) => Matrix::from_rows(rows.as_array()),
            FrameRows::U16(rows) => Matrix::from_rows(rows.as_array()),
            FrameRows::F32(rows) => Matrix::from_rows(rows.as_array()),
        };
        let grid = Grid { height, width, channels, cell };
        let video = matrix.and_then(|matrix| Video::new(matrix, grid, magnitude, threads));
        let video = video.map_err(to_python_error)?;
        run_without_gil(py, |signals| kernel(video, &mut || signals.is_interrupted()))
    }
}

/// The fields of the package's `Background`.
#[derive(FromPyObject)]
pub struct BackgroundFields<'py> {
    coefficients: PyReadonlyArray2<'py, f32>,
    basis_images: PyReadonlyArray2<'py, f32>,
    corrections: Vec<Option<Vector<'py>>>,
    keyframe_spacing: usize,
}

impl BackgroundFields<'_> {
    fn as_background(&self) -> PyResult<Background<'_>> {
        let corrections =
            self.corrections.iter().map(|image| image.as_ref().map(Vector::as_slice).transpose());
        Ok(Background {
            coefficients: self.coefficients.as_array(),
            basis_images: self.basis_images.as_slice()?,
            corrections: corrections.collect::<Result<_, _>>()?,
            keyframe_spacing: self.keyframe_spacing,
        })
    }
}

/// The fields of the package's `Detector`.
#[derive(FromPyObject)]
pub struct DetectorFields<'py> {
    noise: PyReadonlyArray3<'py, f32>,
    noise_floors: [f32; 2],
    limit_factors: Vector<'py>,
    contrasts: [f32; 2],
    significance_factor: f32,
    min_evidence: f32,
    min_gap_score: f32,
    min_area: usize,
    roi: Option<PyReadonlyArray2<'py, bool>>,
}

/// The fields of the package's `OnlineState`.
#[derive(FromPyObject)]
pub struct OnlineStateFields<'py> {
    image: PyReadwriteArray1<'py, f32>,
    noise: PyReadwriteArray3<'py, f32>,
    support: PyReadwriteArray1<'py, f32>,
}

/// The fields of the package's `UpdateRates`.
#[derive(FromPyObject)]
pub struct UpdateRateFields {
    gain: f32,
    min_image_rate: f32,
    noise_rates: [f32; 2],
    min_noise: f32,
    max_support: f32,
}

#[pyfunction]
pub fn compute_cell_means<'py>(
    py: Python<'py>,
    frames: FrameMatrix,
    indices: Vec<usize>,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let means = frames.run_kernel(py, |video, check| video.compute_cell_means(&indices, check))?;
    Ok(means.into_pyarray(py))
}

#[pyfunction]
pub fn compare_with_image<'py>(
    frames: FrameMatrix,
    indices: Vec<usize>,
    image: Vector<'py>,
    row_step: usize,
) -> PyResult<Bound<'py, PyArray3<f32>>> {
    let (py, image) = (image.py(), image.as_slice()?);
    let comparison = frames.run_kernel(py, |video, check| {
        video.compare_with_image(&indices, image, row_step, check)
    })?;
    Ok(comparison.into_pyarray(py))
}

#[pyfunction]
pub fn compare_textures<'py>(
    frames: FrameMatrix,
    image: Vector<'py>,
    min_changes: Vector,
    tolerances: Vector,
) -> PyResult<Bound<'py, PyArray2<f32>>> {
    let (py, image) = (image.py(), image.as_slice()?);
    let limits = [min_changes.as_slice()?, tolerances.as_slice()?];
    let fractions = frames.run_kernel(py, |video, _| video.compare_textures(0, image, limits))?;
    Ok(fractions.into_pyarray(py))
}

#[pyfunction]
pub fn compute_median_image<'py>(
    frames: FrameMatrix,
    indices: PyReadonlyArray2<'py, usize>,
    gains: Vector,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let (py, indices, gains) = (indices.py(), indices.as_array(), gains.as_slice()?);
    let image =
        frames.run_kernel(py, |video, check| video.compute_median_image(indices, gains, check))?;
    Ok(image.into_pyarray(py))
}

#[pyfunction]
pub fn compute_median_residual<'py>(
    py: Python<'py>,
    frames: FrameMatrix,
    indices: Vec<usize>,
    background: BackgroundFields,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let background = background.as_background()?;
    let image = frames.run_kernel(py, |video, check| {
        video.compute_median_residual(&indices, &background, check)
    })?;
    Ok(image.into_pyarray(py))
}

#[pyfunction]
pub fn build_backgrounds<'py>(
    py: Python<'py>,
    frames: FrameMatrix,
    indices: Vec<usize>,
    background: BackgroundFields,
) -> PyResult<Bound<'py, PyArray1<f32>>> {
    let background = background.as_background()?;
    let images = frames
        .run_kernel(py, |video, check| video.build_backgrounds(&indices, &background, check))?;
    Ok(images.into_pyarray(py))
}

#[pyfunction]
pub fn measure_cell_residuals<'py>(
    py: Python<'py>,
    frames: FrameMatrix,
    indices: Vec<usize>,
    background: BackgroundFields,
) -> PyResult<Bound<'py, PyArray3<f32>>> {
    let background = background.as_background()?;
    let residuals = frames.run_kernel(py, |video, check| {
        video.measure_cell_residuals(&indices, &background, check)
    })?;
    Ok(residuals.into_pyarray(py))
}

#[pyfunction]
pub fn measure_pixel_noise<'py>(
    frames: FrameMatrix,
    indices: Vec<usize>,
    background: BackgroundFields,
    weights: PyReadonlyArray2<'py, f32>,
    limits: Vector,
) -> PyResult<Bound<'py, PyArray3<f32>>> {
    let (py, background, weights) = (weights.py(), background.as_background()?, weights.as_array());
    let limits = limits.as_slice()?;
    let noise = frames.run_kernel(py, |video, check| {
        video.measure_pixel_noise(&indices, &background, weights, limits, check)
    })?;
    Ok(noise.into_pyarray(py))
}

#[pyfunction]
pub fn compute_masks<'py>(
    py: Python<'py>,
    frames: FrameMatrix,
    indices: Vec<usize>,
    background: BackgroundFields,
    detector: DetectorFields,
) -> PyResult<Bound<'py, PyArray1<bool>>> {
    let background = background.as_background()?;
    let detector = Detector {
        noise: detector.noise.as_slice()?,
        noise_floors: detector.noise_floors,
        limit_factors: detector.limit_factors.as_slice()?,
        contrasts: detector.contrasts,
        significance_factor: detector.significance_factor,
        min_evidence: detector.min_evidence,
        min_gap_score: detector.min_gap_score,
        min_area: detector.min_area,
        roi: detector.roi.as_ref().map(|roi| roi.as_slice()).transpose()?,
    };
    let masks = frames.run_kernel(py, |video, check| {
        video.compute_masks(&indices, &background, &detector, check)
    })?;
    Ok(masks.into_pyarray(py))
}

#[pyfunction]
pub fn update_online_state(
    frames: FrameMatrix,
    mut state: OnlineStateFields,
    mask: PyReadonlyArray1<bool>,
    rates: UpdateRateFields,
) -> PyResult<()> {
    let (py, mask) = (mask.py(), mask.as_slice()?);
    let state = OnlineState {
        image: state.image.as_slice_mut()?,
        noise: state.noise.as_slice_mut()?,
        support: state.support.as_slice_mut()?,
    };
    let UpdateRateFields { gain, min_image_rate, noise_rates, min_noise, max_support } = rates;
    let rates = UpdateRates { gain, min_image_rate, noise_rates, min_noise, max_support };
    frames.run_kernel(py, |video, check| video.update_online_state(state, mask, rates, check))
}

#[pyfunction]
pub fn label_regions<'py>(mask: PyReadonlyArray2<'py, bool>) -> Bound<'py, PyArray2<usize>> {
    video::label_regions(mask.as_array()).into_pyarray(mask.py())
}

#[pyfunction]
pub fn find_regions<'py>(mask: PyReadonlyArray2<'py, bool>) -> Bound<'py, PyArray2<usize>> {
    video::find_regions(mask.as_array()).into_pyarray(mask.py())
}
