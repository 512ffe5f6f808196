/* Makes chDB notice a write that the disk has refused.
 *
 * ClickHouse raises an error there. chDB goes on, and then takes the short file for a whole one:
 * a merge replaces good parts with it, and an ALTER a table's definition. It does still raise when
 * it cannot sync a file, as it does before it relies on one. So chDB's calls of write() are
 * pointed here, where a file that has missed bytes is made impossible to sync.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

static int unsyncable = -1;

static ssize_t checked_write(int descriptor, const void *data, size_t size) {
    ssize_t written = write(descriptor, data, size);
    int error = errno;
    struct stat file;
    if (written < 0 && error != EINTR && descriptor > STDERR_FILENO &&
        !fstat(descriptor, &file) && S_ISREG(file.st_mode))
        dup3(unsyncable, descriptor, O_CLOEXEC);
    errno = error;
    return written;
}

/* Where a library keeps the address that it calls for a function of another, or NULL. */
static void **import_of(const struct link_map *library, const char *name) {
    ElfW(Addr) tables[DT_NUM] = {0};
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag < DT_NUM) tables[entry->d_tag] = entry->d_un.d_ptr;
    /* glibc has made these addresses absolute. Other loaders leave them as offsets. */
    if (tables[DT_PLTREL] != DT_RELA || tables[DT_JMPREL] < library->l_addr) return NULL;
    const ElfW(Rela) *calls = (void *)tables[DT_JMPREL];
    const ElfW(Sym) *symbols = (void *)tables[DT_SYMTAB];
    const char *names = (void *)tables[DT_STRTAB];
    for (size_t i = 0; i < tables[DT_PLTRELSZ] / sizeof *calls; i++)
        if (!strcmp(names + symbols[ELF64_R_SYM(calls[i].r_info)].st_name, name))
            return (void **)(library->l_addr + calls[i].r_offset);
    return NULL;
}

static PyObject *install(PyObject *module, PyObject *argument) {
    const char *path;
    if (!PyArg_Parse(argument, "y", &path)) return NULL;
    struct link_map *library;
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &library)) Py_RETURN_FALSE;
    void **slot = import_of(library, "write");
    if (unsyncable < 0) unsyncable = open("/dev/null", O_RDONLY | O_CLOEXEC);
    uintptr_t page = sysconf(_SC_PAGESIZE);
    if (!slot || unsyncable < 0 ||
        mprotect((void *)((uintptr_t)slot & -page), page, PROT_READ | PROT_WRITE))
        Py_RETURN_FALSE;
    *slot = (void *)checked_write;
    Py_RETURN_TRUE;
}

static PyMethodDef methods[] = {
    {"install", install, METH_O, "Takes a loaded library's path, and says whether it worked."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_write_errors", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__write_errors(void) { return PyModule_Create(&definition); }
