//! Call sites and code addresses, resolved to offsets in executables and libraries.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use oxshmem_core::probe::Tag;
use rustc_hash::FxHashMap;

use crate::channel::Record;

/// An executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Image {
    File(Rc<PathBuf>),
    /// A module that was compiled at run time.
    Bytes(Rc<[u8]>),
}

struct Module {
    base: u64,
    extent: Range<u64>,
    image: Image,
}

#[derive(Default)]
pub struct Place {
    /// The call's name, if its front knows it.
    pub name: Option<String>,
    /// Return addresses within their images, innermost first.
    pub stack: Vec<(Image, u64)>,
    /// The file and line, in a program that is interpreted.
    pub source: Option<(String, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlaceId(u32);

#[derive(Default)]
pub struct Places {
    all: Vec<Place>,
    modules: FxHashMap<usize, Vec<Module>>,
    sites: FxHashMap<(usize, u64), PlaceId>,
    code: FxHashMap<(usize, u64), PlaceId>,
}

impl Places {
    /// Handles a `Module` or a `Site`.
    pub fn add_record(&mut self, record: &Record) {
        let (pe, [first, second, end, is_image]) = (record.who.pe, record.take());
        if record.tag == Tag::Module {
            let image = match is_image {
                0 => Image::File(Rc::new(OsStr::from_bytes(record.text).into())),
                _ => Image::Bytes(record.text.into()),
            };
            let (modules, extent) = (self.modules.entry(pe).or_default(), second..end);
            if !modules.iter().any(|it| it.extent == extent && it.image == image) {
                modules.retain(|it| it.extent.end <= extent.start || extent.end <= it.extent.start);
                self.code.retain(|&(its, pc), _| its != pe || !extent.contains(&pc));
                modules.push(Module { base: first, extent, image });
            }
        } else if !self.sites.contains_key(&(pe, first)) {
            let text = String::from_utf8_lossy(record.text);
            let (name, file) =
                text.split_once('\0').map_or((&*text, None), |it| (it.0, Some(it.1)));
            let stack = record.words.iter().skip(2).filter_map(|&pc| self.locate(pe, pc)).collect();
            let name = (!name.is_empty()).then(|| name.into());
            let id =
                self.add(Place { name, stack, source: file.map(|it| (it.into(), second as u32)) });
            self.sites.insert((pe, first), id);
        }
    }

    fn add(&mut self, place: Place) -> PlaceId {
        self.all.push(place);
        PlaceId(self.all.len() as u32 - 1)
    }

    /// The image that holds `address` in the process of `pe`, and where in that it lies.
    pub fn locate(&self, pe: usize, address: u64) -> Option<(Image, u64)> {
        let module = self.modules.get(&pe)?.iter().find(|it| it.extent.contains(&address))?;
        Some((module.image.clone(), address - module.base))
    }

    pub fn of_site(&mut self, pe: usize, site: u64) -> PlaceId {
        self.sites.get(&(pe, site)).copied().unwrap_or_else(|| self.of_code(pe, 0))
    }

    pub fn of_code(&mut self, pe: usize, pc: u64) -> PlaceId {
        self.code.get(&(pe, pc)).copied().unwrap_or_else(|| {
            let stack = self.locate(pe, pc).into_iter().collect();
            let id = self.add(Place { stack, ..Place::default() });
            self.code.insert((pe, pc), id);
            id
        })
    }

    pub fn get(&self, id: PlaceId) -> &Place {
        &self.all[id.0 as usize]
    }
}
