//! Which repository each path of the user's directory belongs to, and whether it is ignored there.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use sandbox_domain::Result;
use sandbox_domain::ports::CopySource;
use sandbox_domain::repository::config::Filter;
use sandbox_domain::repository::mounted::Location;
use sandbox_domain::working_copy::InnerPath;

use crate::git::check_ignore::CheckIgnore;
use crate::git::command::{Git, fields};
use crate::git::repository::{self, Repository, locate, locate_above};
use crate::patterns::IgnoreFiles;
use crate::small_file::read_small_file;

/// A repository whose work tree is, or has, a part of the user's directory.
pub struct Checkout {
    pub repository: Repository,
    /// Its top in the directory. `None` for the directory itself, and for a repository above that.
    pub top: Option<InnerPath>,
    /// The directory's path in a repository above it.
    pub prefix: Option<InnerPath>,
    check_ignore: Mutex<Option<CheckIgnore>>,
    tracked: OnceLock<Vec<InnerPath>>,
}

impl Checkout {
    /// The repository's name for a path of the directory's.
    pub fn name_of(&self, path: &InnerPath) -> Vec<u8> {
        let inner = path.relative_to(self.top.as_ref()).map(|it| it.beneath(self.prefix.as_ref()));
        inner.map(|inner| inner.as_bytes().into()).unwrap_or_default()
    }

    /// The directory's path for one of the repository's.
    pub fn path_of(&self, name: &[u8]) -> Option<InnerPath> {
        Some(InnerPath::new(name)?.relative_to(self.prefix.as_ref())?.beneath(self.top.as_ref()))
    }

    fn ignored(&self, names: &[Vec<u8>]) -> Result<Vec<bool>> {
        let mut running = self.check_ignore.lock().unwrap_or_else(PoisonError::into_inner);
        let check = running.take().map_or_else(|| CheckIgnore::start(&self.repository.git), Ok)?;
        running.insert(check).ask(names)
    }

    /// The directory's paths that are in its index, in order.
    pub fn tracked(&self) -> Result<&[InnerPath]> {
        if let Some(tracked) = self.tracked.get() {
            return Ok(tracked);
        }
        let listing = self.repository.git.read(&["ls-files", "-z"])?;
        Ok(self
            .tracked
            .get_or_init(|| fields(&listing).filter_map(|it| self.path_of(it)).collect()))
    }
}

/// What holds in one directory.
#[derive(Clone)]
struct Scope {
    checkout: Option<Arc<Checkout>>,
    state: DirState,
}

#[derive(Clone, Copy, PartialEq)]
enum DirState {
    There,
    Absent,
    /// It or a parent is a link, where git refuses to look.
    BehindALink,
}

/// The repositories of the user's directory, each opened when a path in it first comes up.
pub struct Checkouts<'a> {
    source: &'a CopySource<'a>,
    top: Scope,
    scopes: HashMap<InnerPath, Scope>,
    /// The rules outside every repository.
    plain: IgnoreFiles,
    /// Whether a nested repository that cannot be opened is an error. Otherwise it is taken for a plain directory.
    is_strict: bool,
}

impl<'a> Checkouts<'a> {
    pub fn new(source: &'a CopySource<'a>, is_strict: bool) -> Result<Self> {
        let own = locate(source.host, source.dir, &[])?;
        let above = own.is_none().then(|| locate_above(source.host, source.dir)).flatten();
        let mut checkout = own.or(above).map(|location| open(source, location)).transpose()?;
        if let Some(above) = &checkout
            && let Some(prefix) = &above.prefix
            && above.ignored(&[prefix.as_bytes().into()])? == [true]
        {
            checkout = None;
        }
        let top = Scope { checkout, state: DirState::There };
        let mut checkouts =
            Self { source, top, scopes: HashMap::new(), plain: IgnoreFiles::default(), is_strict };
        if checkouts.top.checkout.is_none() {
            checkouts.read_plain_rules(None)?;
        }
        Ok(checkouts)
    }

    /// The repository that the directory as a whole belongs to.
    pub fn top(&self) -> Option<&Arc<Checkout>> {
        self.top.checkout.as_ref()
    }

    /// The repository whose own top is `dir`.
    pub fn at(&mut self, dir: Option<&InnerPath>) -> Result<Option<Arc<Checkout>>> {
        Ok(self.scope(dir)?.checkout.filter(|it| it.top.as_ref() == dir && it.prefix.is_none()))
    }

    /// The repository that what is in `dir` belongs to.
    pub fn within(&mut self, dir: Option<&InnerPath>) -> Result<Option<Arc<Checkout>>> {
        Ok(self.scope(dir)?.checkout)
    }

    pub fn holding(&mut self, path: &InnerPath) -> Result<Option<Arc<Checkout>>> {
        self.within(path.dirs().next_back().as_ref())
    }

    fn scope(&mut self, dir: Option<&InnerPath>) -> Result<Scope> {
        let Some(dir) = dir else { return Ok(self.top.clone()) };
        if let Some(known) = self.scopes.get(dir) {
            return Ok(known.clone());
        }
        let (mut scope, place) =
            (self.scope(dir.dirs().next_back().as_ref())?, self.source.path_of(dir));
        if scope.state == DirState::There {
            scope.state = match place.symlink_metadata() {
                Ok(found) if found.is_dir() => DirState::There,
                Ok(found) if found.is_symlink() => DirState::BehindALink,
                _ => DirState::Absent,
            };
        }
        if scope.state == DirState::There {
            let outer = scope.checkout.iter().map(|outer| &*outer.repository.location.shared);
            let known: Vec<_> = outer.chain([self.source.dir]).collect();
            let found = locate(self.source.host, &place, &known);
            match found.and_then(|found| found.map(|it| open(self.source, it)).transpose()) {
                Ok(nested) => scope.checkout = nested.or(scope.checkout),
                Err(error) if self.is_strict => return Err(error),
                Err(_) => {}
            }
            if scope.checkout.is_none() {
                self.read_plain_rules(Some(dir))?;
            }
            self.scopes.insert(dir.clone(), scope.clone());
        }
        Ok(scope)
    }

    fn read_plain_rules(&mut self, dir: Option<&InnerPath>) -> Result<()> {
        let place = dir.map_or(self.source.dir.into(), |dir| self.source.path_of(dir));
        if let Some(text) = read_small_file(&place.join(".gitignore"))? {
            self.plain.add(dir.cloned(), &[text], false);
        }
        Ok(())
    }

    /// Whether each path is ignored, given whether it is a directory. It need not be there.
    pub fn ignored(&mut self, paths: &[(&InnerPath, bool)]) -> Result<Vec<bool>> {
        let mut ignored = vec![false; paths.len()];
        let mut questions = BTreeMap::<_, (Arc<Checkout>, Vec<usize>, Vec<Vec<u8>>)>::new();
        for (at, (path, is_dir)) in paths.iter().enumerate() {
            let scope = self.scope(path.dirs().next_back().as_ref())?;
            let Some(checkout) = scope.checkout else {
                ignored[at] = self.plain.ignore(path, *is_dir);
                continue;
            };
            if scope.state != DirState::BehindALink {
                let mut name = checkout.name_of(path);
                let is_absent = || self.source.path_of(path).symlink_metadata().is_err();
                name.extend((*is_dir && is_absent()).then_some(b'/'));
                let (_, places, names) = questions.entry(checkout.top.clone()).or_insert((
                    checkout,
                    Vec::new(),
                    Vec::new(),
                ));
                places.push(at);
                names.push(name);
            }
        }
        for (checkout, places, names) in questions.into_values() {
            places.into_iter().zip(checkout.ignored(&names)?).for_each(|(at, is)| ignored[at] = is);
        }
        Ok(ignored)
    }

    /// Sorts these paths by their repositories, and leaves out those that have none.
    pub fn group<'p>(
        &mut self,
        paths: impl IntoIterator<Item = &'p InnerPath>,
    ) -> Result<Vec<(Arc<Checkout>, Vec<&'p InnerPath>)>> {
        let mut groups = BTreeMap::new();
        for path in paths {
            if let Some(checkout) = self.holding(path)? {
                groups.entry(checkout.top.clone()).or_insert((checkout, Vec::new())).1.push(path);
            }
        }
        Ok(groups.into_values().collect())
    }

    /// The filter of each of these paths that has one.
    pub fn filters<'p>(
        &mut self,
        paths: impl IntoIterator<Item = &'p InnerPath>,
    ) -> Result<BTreeMap<InnerPath, Filter>> {
        let mut filters = BTreeMap::new();
        for (checkout, paths) in self.group(paths)? {
            if !checkout.repository.config.filters().is_empty() {
                let names: Vec<_> = paths.into_iter().map(|path| checkout.name_of(path)).collect();
                let found = checkout.repository.filters(names.iter().map(Vec::as_slice))?;
                filters.extend(
                    found
                        .into_iter()
                        .filter_map(|(name, it)| Some((checkout.path_of(name.as_bytes())?, it))),
                );
            }
        }
        Ok(filters)
    }
}

fn open(source: &CopySource<'_>, location: Location) -> Result<Arc<Checkout>> {
    let prefix = source.dir.strip_prefix(location.dir()).ok();
    Ok(Arc::new(Checkout {
        top: source.inner(location.dir()),
        prefix: prefix.and_then(|prefix| InnerPath::new(prefix.as_os_str().as_bytes())),
        repository: repository::open(location, source.host)?,
        check_ignore: Mutex::default(),
        tracked: OnceLock::new(),
    }))
}
