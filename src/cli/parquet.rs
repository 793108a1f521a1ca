//! Writes rows as Parquet files that replace those of a folder.

use std::sync::Arc;

use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;
use crate::twin::Shelf;

const GROUP_ROWS: usize = 100_000;
/// A file is held in memory until it is whole.
const FILE_BYTES: usize = 128 << 20;

/// How to get a column's value from a row. Empty text is null.
pub enum Cell<R> {
    Text(fn(&R) -> String),
    Whole(fn(&R) -> Option<i64>),
    Seconds(fn(&R) -> Option<f64>),
    Flag(fn(&R) -> bool),
    /// In microseconds, because Spark refuses nanoseconds.
    Moment(fn(&R) -> Option<Time>),
}

pub type Columns<R> = &'static [(&'static str, Cell<R>)];

pub struct Partition<'a, R: 'static> {
    shelf: &'a Shelf,
    folder: String,
    columns: Columns<R>,
    rows: Vec<R>,
    file: Option<SerializedFileWriter<Vec<u8>>>,
    files: Vec<String>,
    written: u64,
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::new(ErrorKind::Internal, error.to_string())
    }
}

impl<'a, R> Partition<'a, R> {
    pub fn new(shelf: &'a Shelf, folder: String, columns: Columns<R>) -> Self {
        Self { shelf, folder, columns, rows: Vec::new(), file: None, files: Vec::new(), written: 0 }
    }

    pub fn extend(&mut self, rows: impl IntoIterator<Item = R>) -> Result<()> {
        self.rows.extend(rows);
        if self.rows.len() >= GROUP_ROWS { self.write_group(FILE_BYTES) } else { Ok(()) }
    }

    /// Returns the number of rows. With none there is still a file, which gives readers the columns.
    pub fn finish(mut self) -> Result<u64> {
        self.write_group(0)?;
        let is_outdated = |name: &String| name.starts_with("part-") && !self.files.contains(name);
        let outdated = self.shelf.list(&self.folder)?.into_iter().filter(is_outdated);
        outdated.into_iter().try_for_each(|name| self.shelf.remove(&self.folder, &name))?;
        Ok(self.written)
    }

    /// Ends the file if it then has this size.
    fn write_group(&mut self, file_bytes: usize) -> Result<()> {
        let (mut file, rows) =
            (self.file.take().map_or_else(|| self.start_file(), Ok)?, std::mem::take(&mut self.rows));
        if !rows.is_empty() {
            let mut group = file.next_row_group()?;
            for (_, cell) in self.columns {
                let (column, rows) = (group.next_column()?.expect("one in the schema"), rows.iter());
                let text = |text: String| (!text.is_empty()).then(|| ByteArray::from(text.into_bytes()));
                match cell {
                    Cell::Text(of) => write::<ByteArrayType>(column, rows.map(of).map(text)),
                    Cell::Whole(of) => write::<Int64Type>(column, rows.map(of)),
                    Cell::Seconds(of) => write::<DoubleType>(column, rows.map(of)),
                    Cell::Flag(of) => write::<BoolType>(column, rows.map(of).map(Some)),
                    Cell::Moment(of) => write::<Int64Type>(column, rows.map(|it| Some(of(it)?.as_nanos() / 1000))),
                }?;
            }
            group.close()?;
        }
        self.written += rows.len() as u64;
        if file.bytes_written() < file_bytes {
            self.file = Some(file);
            return Ok(());
        }
        let name = format!("part-{}.parquet", self.files.len());
        self.shelf.put(&self.folder, &name, &file.into_inner()?)?;
        self.files.push(name);
        Ok(())
    }

    fn start_file(&self) -> Result<SerializedFileWriter<Vec<u8>>> {
        let field = |(name, cell): &(&str, Cell<R>)| match cell {
            Cell::Text(_) => format!("optional binary {name} (STRING);"),
            Cell::Whole(_) => format!("optional int64 {name};"),
            Cell::Seconds(_) => format!("optional double {name};"),
            Cell::Flag(_) => format!("optional boolean {name};"),
            Cell::Moment(_) => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
        };
        let schema =
            parse_message_type(&format!("message row {{ {} }}", String::from_iter(self.columns.iter().map(field))))?;
        let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
        Ok(SerializedFileWriter::new(Vec::new(), Arc::new(schema), properties.build().into())?)
    }
}

fn write<T: DataType>(mut column: SerializedColumnWriter, cells: impl Iterator<Item = Option<T::T>>) -> Result<()> {
    let mut are_present = Vec::new();
    let values: Vec<_> = cells.inspect(|cell| are_present.push(i16::from(cell.is_some()))).flatten().collect();
    column.typed::<T>().write_batch(&values, Some(&are_present), None)?;
    Ok(column.close()?)
}
