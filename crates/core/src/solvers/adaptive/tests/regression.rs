use super::super::regression::NewtonStep;
use super::*;
use crate::simd::{Panel, Real};

/// It is no multiple of a register's width.
const SYSTEM_COUNT: usize = 11;

fn generate_hessians(size: usize) -> Vec<Array2<f64>> {
    let factors = (0..SYSTEM_COUNT).map(|seed| generate_gaussian((size, 3 * size), seed as u64));
    factors.map(|factor| factor.dot(&factor.t())).collect()
}

fn pack_matrices<T: Real>(layout: HessianLayout, matrices: &[Array2<f64>]) -> Panel<T> {
    let pairs = Vec::from_iter(layout.iterate_pairs(matrices[0].nrows()));
    let mut panel = Panel::zeros(pairs.len(), matrices.len()).unwrap();
    for ((index, system), entry) in panel.view_mut().indexed_iter_mut() {
        *entry = T::from_f64(matrices[system][pairs[index]]);
    }
    panel
}

fn assert_inverts<T: Real>(tolerance: f64) {
    for size in [1, 2, 5, 12] {
        let (layout, hessians) = (HessianLayout::Full, generate_hessians(size));
        let mut inverses = pack_matrices::<T>(layout, &hessians);
        layout.invert_hessians(&mut inverses, size);
        for (packed, hessian) in inverses.view().columns().into_iter().zip(&hessians) {
            let inverse = layout.unpack_matrix(packed.mapv(T::as_f64).view(), size);
            assert_close(&inverse.dot(hessian), &Array2::eye(size), tolerance);
        }
    }
}

/// Returns one step per column of `gradients`.
fn compute_steps(
    layout: HessianLayout,
    hessians: &[Array2<f64>],
    gradients: &Array2<f64>,
    cg_step_count: usize,
) -> Array2<f64> {
    let mut inverses = pack_matrices::<f64>(layout, hessians);
    layout.invert_hessians(&mut inverses, gradients.nrows());
    let mut newton = NewtonStep::default();
    newton.gradient = Panel::from_array(gradients.view()).unwrap();
    let multiply = |directions: &Panel<f64>, products: &mut Panel<f64>| {
        for (system, hessian) in hessians.iter().enumerate() {
            let product = hessian.dot(&directions.view().column(system));
            products.view_mut().column_mut(system).assign(&product);
        }
        Ok(())
    };
    newton.solve_system(layout, &inverses, cg_step_count, multiply).unwrap();
    newton.step.view().to_owned()
}

#[test]
fn test_invert_hessians_gives_inverses() {
    assert_inverts::<f64>(1e-10);
    assert_inverts::<f32>(2e-3);
}

#[test]
fn test_invert_hessians_is_finite_for_singular_matrices() {
    let layout = HessianLayout::Full;
    let mut inverses = pack_matrices::<f32>(layout, &[Array2::ones((4, 4)), Array2::zeros((4, 4))]);
    layout.invert_hessians(&mut inverses, 4);
    assert!(inverses.view().iter().all(|entry| entry.is_finite()));
}

#[test]
fn test_solve_system_reaches_the_dense_solution() {
    let (hessians, gradients) = (generate_hessians(5), generate_gaussian((5, SYSTEM_COUNT), 99));
    for layout in [HessianLayout::Full, HessianLayout::Diagonal] {
        let steps = compute_steps(layout, &hessians, &gradients, 5);
        for (system, hessian) in hessians.iter().enumerate() {
            let product = hessian.dot(&steps.column(system));
            assert_close(&product, &gradients.column(system).to_owned(), 1e-9);
        }
    }
}

#[test]
fn test_two_conjugate_gradients_minimise_over_the_krylov_space() {
    let (hessians, gradients) = (generate_hessians(7), generate_gaussian((7, SYSTEM_COUNT), 99));
    let steps = compute_steps(HessianLayout::Diagonal, &hessians, &gradients, 2);
    for (system, hessian) in hessians.iter().enumerate() {
        let first = &gradients.column(system) / &hessian.diag();
        let basis = ndarray::stack![Axis(0), first, hessian.dot(&first) / hessian.diag()];
        let inverse = invert_matrix(basis.dot(hessian).dot(&basis.t()).view());
        let expected = inverse.dot(&basis.dot(&gradients.column(system))).dot(&basis);
        assert_close(&steps.column(system).to_owned(), &expected, 1e-10);
    }
}
