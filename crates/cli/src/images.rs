//! Reads photographs as a timm model expects them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::tensor::TensorData;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};
use serde::Deserialize;

/// The images in a folder, by name. Hidden files, and files of other kinds, are passed over.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let context = || format!("cannot read the folder {}", folder.display());
    let entries =
        std::fs::read_dir(folder).with_context(context)?.map(|entry| entry.map(|it| it.path()));
    let mut paths = entries.collect::<Result<Vec<_>, _>>().with_context(context)?;
    let is_hidden = |path: &Path| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    paths.retain(|path| path.is_file() && !is_hidden(path));
    let files = paths.len();
    paths.retain(|path| ImageFormat::from_path(path).is_ok_and(|format| format.reading_enabled()));
    ensure!(!paths.is_empty(), "{} holds no JPEG, PNG or WebP image", folder.display());
    if paths.len() < files {
        eprintln!(
            "warning: {} file(s) in {} are not JPEG, PNG or WebP",
            files - paths.len(),
            folder.display()
        );
    }
    paths.sort();
    Ok(paths)
}

/// timm's `pretrained_cfg`.
#[derive(Deserialize)]
pub struct Preprocessing {
    input_size: [u32; 3],
    crop_pct: f64,
    interpolation: Interpolation,
    mean: [f32; 3],
    std: [f32; 3],
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Interpolation {
    Bilinear,
    Bicubic,
}

fn decode(path: &Path) -> Result<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    // A few bytes can claim an image of any size.
    ensure!(decoder.total_bytes() <= 1 << 30, "it would take more than 1 GiB");
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

impl Preprocessing {
    /// One normalized image: `[1, 3, size, size]`, from the middle of the picture.
    pub fn read(&self, path: &Path) -> Result<TensorData> {
        let size = self.input_size[1];
        let is_usable = self.input_size == [3, size, size]
            && (1..=4096).contains(&size)
            && (0.1..=1.0).contains(&self.crop_pct);
        ensure!(
            is_usable,
            "the model's input size {:?} with a crop of {} is not supported",
            self.input_size,
            self.crop_pct
        );
        let image =
            decode(path).with_context(|| format!("cannot read the image {}", path.display()))?;
        let (side, scaled) =
            (image.width().min(image.height()), (f64::from(size) / self.crop_pct) as u32);
        let square = image
            .crop_imm((image.width() - side) / 2, (image.height() - side) / 2, side, side)
            .into_rgb8();
        let filter = match self.interpolation {
            Interpolation::Bilinear => FilterType::Triangle,
            Interpolation::Bicubic => FilterType::CatmullRom,
        };
        let square = image::imageops::resize(&square, scaled, scaled, filter);
        let margin = (f64::from(scaled - size) / 2.0).round_ties_even() as u32;
        let value = |channel: usize, index: u32| {
            let level = square.get_pixel(margin + index % size, margin + index / size)[channel];
            (f32::from(level) / 255.0 - self.mean[channel]) / self.std[channel]
        };
        let values = (0..3).flat_map(|channel| (0..size * size).map(move |index| (channel, index)));
        Ok(TensorData::new(
            values.map(|(channel, index)| value(channel, index)).collect(),
            [1, 3, size as usize, size as usize],
        ))
    }
}
