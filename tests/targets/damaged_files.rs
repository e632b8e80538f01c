//! Files that are cut short, inconsistent or hostile give errors, and never a panic or a large
//! allocation. These do not depend on the backend.

use std::sync::Mutex;

use qtensor::Cpu;
use qtensor_conformance::Mixed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

#[global_allocator]
static MEMORY: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

const GOOD: &[u8] = include_bytes!("../vectors/version1.safetensors");

fn load(bytes: &[u8]) -> Result<(), String> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("damaged.safetensors"), bytes).unwrap();
    MEMORY.reset_peak_usage();
    let outcome = qtensor::load(
        Mixed::<Cpu>::fresh(),
        folder.path().join("damaged.safetensors"),
        &Default::default(),
    );
    assert!(MEMORY.peak_usage() < 8 << 20);
    outcome.map(|model| drop(model.outputs())).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(bytes: &[u8], expected: &str) {
    let message = load(bytes).unwrap_err();
    assert!(
        message.contains("damaged.safetensors: ") && message.contains(expected),
        "expected {expected:?} in {message:?}"
    );
}

/// The good file, after a change to its header, its manifest or its data.
fn changed(change: impl FnOnce(&mut Value, &mut Value, &mut Vec<u8>)) -> Vec<u8> {
    let (header, data) =
        GOOD[8..].split_at(u64::from_le_bytes(GOOD[..8].try_into().unwrap()) as usize);
    let (mut header, mut data): (Value, _) =
        (serde_json::from_slice(header).unwrap(), data.to_vec());
    let mut manifest =
        serde_json::from_str(header["__metadata__"]["qtensor"].as_str().unwrap()).unwrap();
    change(&mut header, &mut manifest, &mut data);
    header["__metadata__"] =
        if manifest.is_null() { json!({}) } else { json!({"qtensor": manifest.to_string()}) };
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

fn with_first_word(tensor: &str, word: [u8; 4]) -> Vec<u8> {
    changed(|header, _, data| {
        data[header[tensor]["data_offsets"][0].as_u64().unwrap() as usize..][..4]
            .copy_from_slice(&word)
    })
}

#[test]
fn each_kind_of_damage_is_named() {
    load(&changed(|_, _, _| ())).unwrap();
    assert_refused(b"", "too short");
    assert_refused(&GOOD[..100], "its header claims");
    assert_refused(&[&u64::MAX.to_le_bytes(), &GOOD[8..]].concat(), "the limit is 16777216");
    assert_refused(&GOOD[..GOOD.len() - 1], "tensor `flags`: the file holds");
    assert_refused(&[GOOD, &[0]].concat(), "but its header claims");
    for scale in [0.0, -1.0, f32::NAN, f32::INFINITY, 1e-40] {
        assert_refused(
            &with_first_word("conv.weight_scale", scale.to_le_bytes()),
            "tensor `conv.weight`: scale",
        );
    }
    assert_refused(
        &with_first_word("tied.0.weight_kept_channels", 128i32.to_le_bytes()),
        "not ascending numbers below 128",
    );
    assert_refused(
        &with_first_word("tied.0.weight_kept_values", f32::NAN.to_le_bytes()),
        "float channels hold NaN",
    );
    let manifest = |pointer: &str, value: Value| {
        changed(|_, manifest, _| *manifest.pointer_mut(pointer).unwrap() = value)
    };
    assert_refused(&manifest("", Value::Null), "not written by qtensor");
    assert_refused(
        &manifest("", json!({"version": 2, "other": 1})),
        "format version 2, and this qtensor reads version 1",
    );
    assert_refused(
        &manifest("/weights/odd/block", json!([0, 5])),
        "tensor `odd`: a block size must be at least 1",
    );
    assert_refused(
        &manifest("/weights/odd/block", json!([1, 5])),
        "tensor `odd_scale`: it is F32 of shape [1, 1], not F32 of shape [3, 1]",
    );
    assert_refused(
        &manifest("/weights/odd/mode", json!("symmetric")),
        "tensor `odd_zero_point`: the module has no such parameter",
    );
    assert_refused(
        &manifest("/weights/conv.weight/mode", json!("affine")),
        "tensor `conv.weight_zero_point`: it is missing",
    );
    assert_refused(
        &manifest("/weights/tied.1.weight/tied_to", json!("tied.1.weight")),
        "is tied to `tied.1.weight`",
    );
    assert_refused(
        &manifest("/weights/odd/activations", json!({"int8_in_range": {"min": 2, "max": 1}})),
        "ascending range",
    );
    let shape =
        |tensor: &str, shape: Value| changed(|header, _, _| header[tensor]["shape"] = shape);
    assert_refused(
        &shape("skipped.weight", json!([7, 2])),
        "tensor `skipped.weight`: shapes [2, 7] and [7, 2] differ",
    );
    assert_refused(&shape("skipped.bias", json!([1, 1, 1, 1, 1, 1, 1, 1, 2])), "limit of 8 axes");
    assert_refused(&shape("odd", json!([3, 1u64 << 40])), "its header is not valid");
}

/// Every place in a JSON value.
fn pointers(value: &Value, prefix: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| pointers(value, format!("{prefix}/{key}"), all))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, value)| pointers(value, format!("{prefix}/{index}"), all)),
        _ => {}
    }
    all.extend((!prefix.is_empty()).then_some(prefix));
}

/// `QTENSOR_FUZZ` sets the number of rounds.
#[test]
fn fuzzed_headers_never_panic() {
    let rounds = std::env::var("QTENSOR_FUZZ").map_or(1500, |rounds| rounds.parse().unwrap());
    let odd = json!([
        0,
        1,
        2,
        15,
        -1,
        u64::MAX,
        1u64 << 32,
        1e39,
        null,
        "",
        "odd",
        "tied.0.weight",
        "I8",
        "U8",
        "I32",
        "F16",
        "BOOL",
        "affine",
        "int8",
        [],
        [0],
        [15],
        [5, 3],
        [3, 5, 1],
        [0, 1u64 << 40],
        {}
    ]);
    let mut refused = 0;
    for seed in 0..rounds {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut bytes = changed(|header, manifest, _| {
            for _ in 0..seed % 3 {
                let (value, mut places) =
                    (if rng.random() { &mut *header } else { &mut *manifest }, Vec::new());
                pointers(value, String::new(), &mut places);
                let donor = value.pointer(places.choose(&mut rng).unwrap()).unwrap().clone();
                let replacement = if rng.random() {
                    donor
                } else {
                    odd.as_array().unwrap().choose(&mut rng).unwrap().clone()
                };
                *value.pointer_mut(places.choose(&mut rng).unwrap()).unwrap() = replacement;
            }
        });
        if seed % 3 == 0 {
            bytes[rng.random_range(0..2400)] =
                *b"0123456789,:[]{}\"\xff\0".choose(&mut rng).unwrap();
        }
        let outcome = std::panic::catch_unwind(|| load(&bytes));
        refused += u64::from(outcome.unwrap_or_else(|_| panic!("seed {seed} panicked")).is_err());
    }
    assert!(refused > rounds / 2 && refused < rounds);
}
