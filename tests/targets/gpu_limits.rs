//! What only a GPU can get wrong: dispatch limits, buffer limits, and devices that are not there.

use burn::tensor::{Int, Tensor};
use burn_wgpu::WgpuDevice;
use qtensor::{Gpu, QBackend, QTensor, QTensorExt, Scheme};
use qtensor_conformance::harness::Cases;

pub fn cases(cases: &mut Cases) {
    cases.add(&[&"twenty_million_values"], None, || {
        const LEN: usize = 20_000_003;
        let values: Vec<_> = (0..LEN).map(|index| (index % 128) as f32).collect();
        let x = Tensor::<Gpu, 1>::from_floats(&values[..], &Default::default());
        let sums = (x.to_int8(&Scheme::symmetric()) + 1.0).into_data();
        assert!(sums.iter::<f32>().eq((0..LEN).map(|index| (index % 128 + 1) as f32)));
    });
    cases.add(
        &[&"a_result_past_the_buffer_limit"],
        Some("a buffer of 40000000000 bytes is larger than this GPU's limit of"),
        || {
            QTensor::<Gpu, 2>::int8_affine([[1.0]]).expand([100_000, 100_000]).exp();
        },
    );
    cases.add(
        &[&"a_float_tensor_past_the_buffer_limit"],
        Some("a buffer of 40000000000 bytes is larger"),
        || {
            Tensor::<Gpu, 2>::zeros([100_000, 100_000], &Default::default());
        },
    );
    cases.add(
        &[&"a_missing_adapter"],
        Some("no GPU adapter was found for DiscreteGpu(99)"),
        || {
            let device = WgpuDevice::DiscreteGpu(99);
            assert!(
                Gpu::kernel_name(&device).is_err()
                    && QTensor::<Gpu, 1>::from_data([1.0], &Scheme::affine(), &device).is_err()
            );
            Tensor::<Gpu, 1, Int>::zeros([1], &device);
        },
    );
    cases.add(&[&"a_lost_device"], None, || {
        let instance = wgpu::Instance::default();
        let adapter =
            burn::tensor::read_sync(instance.request_adapter(&Default::default())).unwrap();
        let descriptor =
            wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (raw, queue) = burn::tensor::read_sync(adapter.request_device(&descriptor)).unwrap();
        let setup = burn_wgpu::WgpuSetup {
            backend: adapter.get_info().backend,
            instance,
            adapter,
            device: raw.clone(),
            queue,
        };
        let device = burn_wgpu::init_device(setup, Default::default());
        let q = QTensor::<Gpu, 1>::from_parts([1, 2], &[1.0], &[], &Scheme::symmetric(), &device)
            .unwrap();
        assert_eq!((q.clone() + 1.0).into_data().to_vec::<f32>().unwrap(), [2.0, 3.0]);
        raw.destroy();
        let error = (q + 1.0).try_into_data().unwrap_err().to_string();
        assert!(error.contains("the GPU device was lost"), "{error}");
    });
}
