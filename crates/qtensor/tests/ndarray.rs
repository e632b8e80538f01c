//! Tensors from ndarray's arrays.

use qtensor::{Cpu, QTensor, Scheme};

#[test]
fn any_memory_order_gives_the_logical_values() {
    let (array, scheme) =
        (ndarray::array![[1.0, 2.0, 3.0], [4.0, 5.0, 127.0]], Scheme::symmetric());
    let q = QTensor::<Cpu, 2>::from_ndarray(&array.t(), &scheme, &Default::default()).unwrap();
    assert_eq!(
        (q.dims(), q.into_data().to_vec::<f32>().unwrap()),
        ([3, 2], vec![1.0, 4.0, 2.0, 5.0, 3.0, 127.0])
    );
    assert!(QTensor::<Cpu, 1>::from_ndarray(&array, &scheme, &Default::default()).is_err());
}
