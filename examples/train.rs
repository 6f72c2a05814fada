//! Trains a classifier from "x" [N, 6] to "y" [N, 3] through the C interface, and saves it.
//! small_model.py writes such a model.
//!
//!     rustc --edition 2021 train.rs $(pkg-config --libs regrad)

use std::error::Error;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The part of regrad.h that is used here. bindgen would write all of it.
#[rustfmt::skip]
mod sys {
    use std::os::raw::{c_char, c_void};

    #[repr(C)] pub struct Error([u8; 0]);
    #[repr(C)] pub struct Tensors([u8; 0]);
    #[repr(C)] pub struct Model([u8; 0]);
    #[repr(C)] pub struct Training([u8; 0]);
    #[repr(C)] pub struct Option { pub name: *const c_char, pub value: *const c_char }
    #[repr(C)] pub struct NamedTensor { pub name: *const c_char, pub tensor: *const DLTensor }
    #[repr(C)] pub struct DLDevice { pub device_type: i32, pub device_id: i32 }
    #[repr(C)] pub struct DLDataType { pub code: u8, pub bits: u8, pub lanes: u16 }
    #[repr(C)] pub struct DLTensor {
        pub data: *const c_void, pub device: DLDevice, pub ndim: i32, pub dtype: DLDataType,
        pub shape: *const i64, pub strides: *const i64, pub byte_offset: u64,
    }

    extern "C" {
        pub fn regrad_error_message(error: *const Error) -> *const c_char;
        pub fn regrad_error_free(error: *mut Error);
        pub fn regrad_load(path: *const c_char, model: *mut *mut Model) -> *mut Error;
        pub fn regrad_model_free(model: *mut Model);
        pub fn regrad_training_create(model: *const Model, options: *const Option, count: usize,
                                      session: *mut *mut Training) -> *mut Error;
        pub fn regrad_training_free(session: *mut Training);
        pub fn regrad_training_step(session: *mut Training, feed: *const NamedTensor, count: usize,
                                    loss: *mut f64, results: *mut *mut Tensors) -> *mut Error;
        pub fn regrad_training_save(session: *const Training, path: *const c_char) -> *mut Error;
    }
}

/// Frees the error, if there is one.
unsafe fn check(error: *mut sys::Error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let message = CStr::from_ptr(sys::regrad_error_message(error)).to_string_lossy().into_owned();
    sys::regrad_error_free(error);
    Err(message.into())
}

/// A dense array, whose elements have the DLPack type `code`. It points into both slices.
fn view<T>(values: &[T], code: u8, shape: &[i64]) -> sys::DLTensor {
    assert_eq!(values.len() as i64, shape.iter().product::<i64>());
    sys::DLTensor {
        data: values.as_ptr().cast(),
        device: sys::DLDevice { device_type: 1, device_id: 0 }, // kDLCPU
        ndim: shape.len() as i32,
        dtype: sys::DLDataType { code, bits: 8 * std::mem::size_of::<T>() as u8, lanes: 1 },
        shape: shape.as_ptr(),
        strides: null(),
        byte_offset: 0,
    }
}

struct Trainer(*mut sys::Training);

impl Trainer {
    fn new(path: &str, options: &[(&str, &str)]) -> Result<Self> {
        let mut texts = Vec::new();
        for &(name, value) in options {
            texts.push((CString::new(name)?, CString::new(value)?));
        }
        let options: Vec<_> = texts
            .iter()
            .map(|(name, value)| sys::Option { name: name.as_ptr(), value: value.as_ptr() })
            .collect();
        let (path, mut model, mut session) = (CString::new(path)?, null_mut(), null_mut());
        unsafe {
            check(sys::regrad_load(path.as_ptr(), &mut model))?;
            let error =
                sys::regrad_training_create(model, options.as_ptr(), options.len(), &mut session);
            sys::regrad_model_free(model);
            check(error)?;
        }
        Ok(Self(session))
    }

    /// Returns the loss before the update.
    fn step(&mut self, features: &[f32], labels: &[i64]) -> Result<f64> {
        const INT: u8 = 0;
        const FLOAT: u8 = 2;
        let shape = [labels.len() as i64, (features.len() / labels.len()) as i64];
        let (x, target) = (view(features, FLOAT, &shape), view(labels, INT, &shape[..1]));
        let feed = [
            sys::NamedTensor { name: b"x\0".as_ptr().cast(), tensor: &x },
            sys::NamedTensor { name: b"target\0".as_ptr().cast(), tensor: &target },
        ];
        let mut loss = 0.0;
        unsafe { check(sys::regrad_training_step(self.0, feed.as_ptr(), 2, &mut loss, null_mut()))? };
        Ok(loss)
    }

    fn save(&self, path: &str) -> Result<()> {
        let path = CString::new(path)?;
        unsafe { check(sys::regrad_training_save(self.0, path.as_ptr())) }
    }
}

impl Drop for Trainer {
    fn drop(&mut self) {
        unsafe { sys::regrad_training_free(self.0) }
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    if arguments.len() != 3 {
        return Err("usage: train MODEL.onnx TUNED.onnx".into());
    }
    let features: Vec<f32> = (0..48).map(|i| (i * i % 53) as f32 / 26.0 - 1.0).collect();
    let labels = [0, 1, 2, 0, 1, 2, 0, 1];

    let options = [("loss", "CrossEntropy"), ("loss.tensor", "y"), ("optimizer.lr", "0.02")];
    let mut trainer = Trainer::new(&arguments[1], &options)?;
    for step in 0..=100 {
        let loss = trainer.step(&features, &labels)?;
        if step % 25 == 0 {
            println!("step {step:3}  loss {loss:.4}");
        }
    }
    trainer.save(&arguments[2])
}
