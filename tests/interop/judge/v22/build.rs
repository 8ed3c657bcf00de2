//! Burn 0.22 has no backend parameter. Taking it out of the older programs' models keeps one source.

use std::{env, fs, path::Path};

const EDITS: [(&str, &str); 6] = [
    ("<B: Backend>", ""),
    ("<B: Backend, ", "<"),
    ("<B>", ""),
    ("<B, ", "<"),
    ("crate::version::BatchNorm2d", "BatchNorm as BatchNorm2d"),
    ("//!", "//"),
];

fn main() {
    for name in ["models.rs", "later_models.rs"] {
        println!("cargo::rerun-if-changed=../src/{name}");
        let source = fs::read_to_string(format!("../src/{name}")).unwrap();
        let edit = |text: String, (old, new): &(&str, &str)| text.replace(old, new);
        let target = Path::new(&env::var("OUT_DIR").unwrap()).join(name);
        fs::write(target, EDITS.iter().fold(source, edit)).unwrap();
    }
}
