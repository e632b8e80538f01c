//! Every shader variant is valid WGSL, uses each of its bindings, and translates for Metal, DX12
//! and Vulkan.

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use qtensor_core::{Binary, Unary};
use qtensor_wgsl::{Kind, Method, Operation, Shader, Sink};

const BOTH: [bool; 2] = [false, true];

/// An operation only picks which function is called, so each is tried once, and each kind of
/// operand with each sink.
fn variants() -> Vec<Shader> {
    let kinds =
        [Kind::Scalar, Kind::Float, Kind::Int8 { affine: false }, Kind::Int8 { affine: true }];
    let sinks = [
        Sink::Floats,
        Sink::Mask,
        Sink::Extents,
        Sink::Codes { affine: false },
        Sink::Codes { affine: true },
    ];
    let mut all = vec![
        Shader::Clear,
        Shader::Fit,
        Shader::RoundRows { codes: false },
        Shader::RoundRows { codes: true },
    ];
    all.extend(
        Unary::ALL
            .iter()
            .map(|&op| Shader::Elementwise(Operation::Unary(op, kinds[3]), Sink::Floats)),
    );
    all.extend(
        Binary::ALL.iter().map(|&op| {
            Shader::Elementwise(Operation::Binary(op, kinds[3], kinds[1]), Sink::Floats)
        }),
    );
    for (x, sink) in kinds.into_iter().flat_map(|x| sinks.map(|sink| (x, sink))) {
        let operations = kinds
            .map(|y| Operation::Binary(Binary::Add, x, y))
            .into_iter()
            .chain([Operation::Read(x), Operation::Clamp(x)]);
        all.extend(operations.map(|operation| Shader::Elementwise(operation, sink)));
    }
    for (first, second) in BOTH.into_iter().flat_map(|first| BOTH.map(|second| (first, second))) {
        all.extend([1, 4].map(|per_word| Shader::Copy {
            per_word,
            scattered: first,
            gathered: second,
        }));
        let tiled = [
            Method::Floats,
            Method::Rounded,
            Method::Codes { affine: false },
            Method::Codes { affine: true },
        ];
        let methods = (1..=4).map(Method::FewRows).chain(tiled);
        all.extend(methods.map(|method| Shader::Product {
            method,
            rhs_affine: first,
            biased: second,
        }));
    }
    all
}

#[test]
fn every_variant_validates_and_translates() {
    for shader in variants() {
        let source = shader.program(0).source;
        let module = naga::front::wgsl::parse_str(&source)
            .unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
        let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
        let info =
            info.unwrap_or_else(|error| panic!("{shader:?}: {}", error.emit_to_string(&source)));
        for (handle, global) in
            module.global_variables.iter().filter(|(_, global)| global.binding.is_some())
        {
            assert!(
                !info.get_entry_point(0)[handle].is_empty(),
                "{shader:?} does not use {:?}",
                global.name
            );
        }
        let options = msl::Options { lang_version: (2, 4), ..Default::default() };
        let (_, metal) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
        assert!(metal.entry_point_names[0].is_ok(), "{shader:?}");
        let direct3d = hlsl::Writer::new(String::new(), &Default::default(), &Default::default())
            .write(&module, &info, None)
            .unwrap();
        assert!(direct3d.entry_point_names[0].is_ok(), "{shader:?}");
        assert!(!spv::write_vec(&module, &info, &Default::default(), None).unwrap().is_empty());
    }
}
