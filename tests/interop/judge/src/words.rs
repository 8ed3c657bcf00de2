//! The command line.

pub struct File {
    pub format: String,
    pub precision: String,
    /// Without the extension, which recorders add.
    pub stem: String,
}

pub struct Words(std::iter::Skip<std::env::Args>);

impl Words {
    pub fn given() -> Self {
        Self(std::env::args().skip(1))
    }

    pub fn action(&mut self) -> Option<String> {
        self.0.next()
    }

    pub fn next(&mut self) -> String {
        self.0.next().expect("an argument is missing")
    }

    pub fn file(&mut self) -> File {
        File {
            format: self.next(),
            precision: self.next(),
            stem: self.next(),
        }
    }
}
