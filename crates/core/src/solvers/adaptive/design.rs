//! The model as the row regressions read it: in the working precision, with products precomputed.

use ndarray::{Array1, Array2, s};

use super::model::Model;
use super::regression::HessianLayout;
use crate::error::Result;
use crate::linalg::try_zeros;
use crate::simd::Real;

#[derive(Clone, Copy)]
pub struct ColumnNoise<T> {
    pub precision: T,
    pub untied_fraction: T,
    /// 1 for a varying column, and 0 for a constant one, which says nothing about a row's noise.
    pub relevance: T,
}

/// Every array has one row per selected column of M.
pub struct Design<T> {
    pub layout: HessianLayout,
    /// The loadings, then the offset.
    pub loadings: Array2<T>,
    /// The loadings over the variance.
    pub weighted_loadings: Array2<T>,
    /// The products of two loadings over the variance, in `layout`.
    pub products: Array2<T>,
    /// `products` with the off-diagonal ones doubled, for quadratic forms.
    pub quadratic_terms: Array2<T>,
    pub columns: Vec<ColumnNoise<T>>,
    pub mean_untied_fraction: T,
    pub score_precisions: Array1<T>,
}

impl<T: Real> Design<T> {
    pub fn new(model: &Model, columns: &[usize], layout: HessianLayout) -> Result<Self> {
        let (rank, column_count) = (model.get_component_count(), columns.len());
        let mut loadings = try_zeros(column_count, rank + 1)?;
        let mut weighted_loadings = try_zeros(column_count, rank)?;
        let mut products = try_zeros(column_count, layout.count_pairs(rank))?;
        let pairs = Vec::from_iter(layout.iterate_pairs(rank));
        let mut values = vec![0.0; rank];
        for (index, &column) in columns.iter().enumerate() {
            let precision = model.variances[column].recip();
            for (component, value) in values.iter_mut().enumerate() {
                *value = model.loadings[(component, column)];
                loadings[(index, component)] = T::from_f64(*value);
                weighted_loadings[(index, component)] = T::from_f64(*value * precision);
            }
            loadings[(index, rank)] = T::from_f64(model.offsets[column]);
            for (product, &(a, b)) in products.row_mut(index).iter_mut().zip(&pairs) {
                *product = T::from_f64(values[a] * values[b] * precision);
            }
        }
        let columns = Vec::from_iter(columns.iter().map(|&column| ColumnNoise {
            precision: T::from_f64(model.variances[column].recip()),
            untied_fraction: T::from_f64(model.untied_fractions[column]),
            relevance: T::from_f64(f64::from(model.is_varying(column))),
        }));
        let untied_count: T =
            columns.iter().map(|column| column.untied_fraction * column.relevance).sum();
        let varying_count: T = columns.iter().map(|column| column.relevance).sum();
        Ok(Self {
            layout,
            loadings,
            weighted_loadings,
            quadratic_terms: layout.double_off_diagonal(products.clone(), rank),
            products,
            columns,
            mean_untied_fraction: untied_count / varying_count.max(T::one()),
            score_precisions: model.score_variances.mapv(|variance| T::from_f64(variance.recip())),
        })
    }

    /// Takes new loadings and offsets of all columns, and keeps what the last regression used.
    pub fn replace_loadings(&mut self, model: &Model) {
        let rank = self.get_component_count();
        let convert = |output: &mut T, &value: &f64| *output = T::from_f64(value);
        self.loadings.slice_mut(s![.., ..rank]).zip_mut_with(&model.loadings.t(), convert);
        self.loadings.column_mut(rank).zip_mut_with(&model.offsets, convert);
    }

    pub fn get_column_count(&self) -> usize {
        self.loadings.nrows()
    }

    pub fn get_component_count(&self) -> usize {
        self.weighted_loadings.ncols()
    }
}
