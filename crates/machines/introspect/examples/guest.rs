//! Lists what is in a guest's RAM file. With a folder, also writes a dump there, with symbols for Volatility and gdb.

use std::fs::{self, File};
use std::path::Path;

use cordon_introspect::{Kernel, RamFile, write_dump};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let ram = RamFile::open(&File::open(arguments.next().ok_or("usage: guest RAM [FOLDER]")?)?)?;
    let kernel = Kernel::find(&ram)?;
    let view = cordon_introspect::View::new(&kernel, &ram);
    println!("Linux {:?}", kernel.release);
    for process in view.processes()? {
        let Some(program) = process.program()? else { continue };
        println!("{} {:?} {:?} {:?}", process.pid()?, program.name()?, process.arguments()?, process.credentials()?);
        for (descriptor, file) in process.files()? {
            println!("    {descriptor} {:?}", file.name()?);
        }
    }
    for module in view.modules()? {
        println!("module {:?} at {:x?}", module.name()?, module.text()?);
    }
    if let Some(folder) = arguments.next() {
        let folder = Path::new(&folder);
        write_dump(&ram, &File::create(folder.join("guest.dump"))?)?;
        fs::write(folder.join("kernel.json"), view.volatility_symbols()?.to_string())?;
        fs::write(folder.join("kernel.symbols"), view.symbol_file()?)?;
    }
    Ok(())
}
