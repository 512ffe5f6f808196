/* `KeyMap` of key_map.py, which says what each method does.
 *
 * A dict spreads an entry over three Python objects. Here keys and short bytes values lie side by
 * side in one buffer, and a batch of keys can be fetched into the CPU's cache before it is used.
 * The garbage collector does not see the other values, so none may refer back to its map.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>

#define LONGEST_INLINE 4096
#define LEAST_SLOTS 16
#define PREFETCH_KEYS 64
/* In place of a value's size: its bytes are a pointer to an object, or the entry is deleted. */
enum { OBJECT = 0xFFFE, DELETED = 0xFFFF };

/* Its key starts at `at` in the buffer, and `room` bytes for its value follow. */
typedef struct __attribute__((packed, aligned(4))) {
    uint64_t at;
    uint32_t hash, key_size;
    uint16_t size, room;
} Entry;

typedef struct {
    PyObject_HEAD
    /* Open addressing. A slot has an entry's number plus one, or 0. Half may be in use. */
    uint32_t *slots;
    /* In order of insertion. Those before `first` are deleted. */
    Entry *entries;
    char *buffer;
    size_t slot_count, first, end, live;
    size_t capacity, used, unused, long_bytes;
} KeyMap;

static char *value_at(KeyMap *map, Entry *entry) {
    return map->buffer + entry->at + entry->key_size;
}

static PyObject *object_of(KeyMap *map, Entry *entry) {
    PyObject *object = NULL;
    if (entry->size == OBJECT) memcpy(&object, value_at(map, entry), sizeof object);
    return object;
}

static PyObject *value_of(KeyMap *map, Entry *entry) {
    return entry->size == OBJECT ? Py_NewRef(object_of(map, entry))
                                 : PyBytes_FromStringAndSize(value_at(map, entry), entry->size);
}

static size_t long_size(PyObject *object) {
    return object && PyBytes_CheckExact(object) ? (size_t)PyBytes_GET_SIZE(object) : 0;
}

static int is_key(PyObject *key) {
    if (PyBytes_CheckExact(key) && PyBytes_GET_SIZE(key) < INT32_MAX) return 1;
    PyErr_SetString(PyExc_TypeError, "a key must be bytes");
    return 0;
}

/* Python's hash is salted, and the key remembers it. */
static uint32_t hash_of(PyObject *key) {
    return (uint32_t)PyBytes_Type.tp_hash(key);
}

static Entry *find(KeyMap *map, PyObject *key) {
    if (!map->live) return NULL;
    uint32_t hash = hash_of(key), size = (uint32_t)PyBytes_GET_SIZE(key);
    size_t mask = map->slot_count - 1;
    for (size_t slot = hash & mask; map->slots[slot]; slot = (slot + 1) & mask) {
        Entry *entry = &map->entries[map->slots[slot] - 1];
        if (entry->hash == hash && entry->key_size == size && entry->size != DELETED &&
            !memcmp(map->buffer + entry->at, PyBytes_AS_STRING(key), size))
            return entry;
    }
    return NULL;
}

static void give_slot(KeyMap *map, size_t number) {
    size_t mask = map->slot_count - 1, slot = map->entries[number].hash & mask;
    while (map->slots[slot]) slot = (slot + 1) & mask;
    map->slots[slot] = (uint32_t)number + 1;
}

/* Drops the deleted entries, and leaves room for half as many again as remain. */
static int resize_slots(KeyMap *map) {
    size_t count = LEAST_SLOTS, kept = 0;
    while (count < 3 * map->live) count *= 2;
    uint32_t *slots = count <= UINT32_MAX ? calloc(count, sizeof *slots) : NULL;
    Entry *entries = slots ? malloc(count / 2 * sizeof *entries) : NULL;
    if (!entries) return free(slots), PyErr_NoMemory(), -1;
    for (size_t number = map->first; number < map->end; number++)
        if (map->entries[number].size != DELETED) entries[kept++] = map->entries[number];
    free(map->slots);
    free(map->entries);
    map->slots = slots, map->entries = entries, map->slot_count = count;
    map->first = 0, map->end = kept;
    for (size_t number = 0; number < kept; number++) {
        if (number + 16 < kept) __builtin_prefetch(&slots[entries[number + 16].hash & (count - 1)]);
        give_slot(map, number);
    }
    return 0;
}

/* Leaves room for `more` bytes. Entries are moved together if a quarter of the buffer is unused. */
static int resize_buffer(KeyMap *map, size_t more) {
    int is_sparse = map->unused > map->used / 4;
    size_t needed = map->used - (is_sparse ? map->unused : 0) + more;
    size_t capacity = needed + needed / 2 + 256;
    char *buffer = is_sparse ? malloc(capacity) : realloc(map->buffer, capacity);
    if (!buffer) return PyErr_NoMemory(), -1;
    if (is_sparse) {
        map->used = map->unused = 0;
        for (Entry *entry = map->entries + map->first; entry < map->entries + map->end; entry++) {
            if (entry->size == DELETED) continue;
            memcpy(buffer + map->used, map->buffer + entry->at, entry->key_size + entry->room);
            entry->at = map->used;
            map->used += entry->key_size + entry->room;
        }
        free(map->buffer);
    }
    map->buffer = buffer, map->capacity = capacity;
    return 0;
}

static int put(KeyMap *map, PyObject *key, PyObject *value) {
    int is_inline = PyBytes_CheckExact(value) && PyBytes_GET_SIZE(value) <= LONGEST_INLINE;
    size_t size = is_inline ? (size_t)PyBytes_GET_SIZE(value) : sizeof value;
    Entry *entry = find(map, key);
    PyObject *old = entry ? object_of(map, entry) : NULL;
    if (!entry || entry->room < size) {
        /* A value that has grown is likely to grow again. */
        size_t key_size = (size_t)PyBytes_GET_SIZE(key), room = entry ? size + size / 4 : size;
        if (!entry && map->end == map->slot_count / 2 && resize_slots(map)) return -1;
        if (map->used + key_size + room >= map->capacity && resize_buffer(map, key_size + room))
            return -1;
        if (entry) {
            map->unused += key_size + entry->room;
        } else {
            entry = &map->entries[map->end];
            entry->hash = hash_of(key), entry->key_size = (uint32_t)key_size;
            give_slot(map, map->end++);
            map->live++;
        }
        entry->at = map->used, entry->room = (uint16_t)room;
        memcpy(map->buffer + entry->at, PyBytes_AS_STRING(key), key_size);
        map->used += key_size + room;
    }
    entry->size = is_inline ? (uint16_t)size : OBJECT;
    memcpy(value_at(map, entry), is_inline ? PyBytes_AS_STRING(value) : (char *)&value, size);
    map->long_bytes += (is_inline ? 0 : long_size(Py_NewRef(value))) - long_size(old);
    Py_XDECREF(old);
    return 0;
}

static void delete(KeyMap *map, Entry *entry) {
    PyObject *old = object_of(map, entry);
    entry->size = DELETED;
    map->live--;
    map->unused += entry->key_size + entry->room;
    map->long_bytes -= long_size(old);
    Py_XDECREF(old);
}

/* Each pass asks for the memory that the next will read, so that the waits overlap. */
static void prefetch(KeyMap *map, PyObject **keys, Py_ssize_t count) {
    size_t mask = map->slot_count - 1, slots[PREFETCH_KEYS];
    Entry *entries[PREFETCH_KEYS];
    Py_ssize_t found = 0;
    if (!map->live) return;
    for (Py_ssize_t i = 0; i < count; i++)
        __builtin_prefetch(&map->slots[slots[i] = hash_of(keys[i]) & mask]);
    for (Py_ssize_t i = 0; i < count; i++)
        for (size_t slot = slots[i]; map->slots[slot]; slot = (slot + 1) & mask)
            __builtin_prefetch(&map->entries[map->slots[slot] - 1]);
    for (Py_ssize_t i = 0; i < count; i++)
        for (size_t slot = slots[i]; map->slots[slot]; slot = (slot + 1) & mask) {
            Entry *entry = &map->entries[map->slots[slot] - 1];
            if (entry->hash != hash_of(keys[i]) || entry->size == DELETED) continue;
            __builtin_prefetch(map->buffer + entry->at);
            __builtin_prefetch(value_at(map, entry) + entry->room);
            entries[found++] = entry;
            break;
        }
    for (Py_ssize_t i = 0; i < found; i++) __builtin_prefetch(object_of(map, entries[i]));
}

typedef int (*Visit)(KeyMap *map, PyObject *key, Py_ssize_t place, PyObject *given, PyObject *out);

/* Calls `visit`, if there is one, for each key of a list. It returns a list of what that adds. */
static PyObject *for_each(KeyMap *map, PyObject *keys, Visit visit, PyObject *given) {
    PyObject *held = PySequence_Tuple(keys), *out = held ? PyList_New(0) : NULL;
    for (Py_ssize_t start = 0; out && start < PyTuple_GET_SIZE(held); start += PREFETCH_KEYS) {
        PyObject **part = PySequence_Fast_ITEMS(held) + start;
        Py_ssize_t count = Py_MIN(PREFETCH_KEYS, PyTuple_GET_SIZE(held) - start);
        for (Py_ssize_t i = 0; out && i < count; i++)
            if (!is_key(part[i])) Py_CLEAR(out);
        if (out) prefetch(map, part, count);
        for (Py_ssize_t i = 0; out && visit && i < count; i++)
            if (visit(map, part[i], start + i, given, out)) Py_CLEAR(out);
    }
    Py_XDECREF(held);
    return out;
}

static int append_new(PyObject *list, PyObject *item) {
    int failed = !item || PyList_Append(list, item);
    Py_XDECREF(item);
    return failed;
}

static int visit_absent(KeyMap *map, PyObject *key, Py_ssize_t _, PyObject *stop, PyObject *out) {
    if (!is_key(stop)) return -1;
    if (!PyBytes_GET_SIZE(stop) || find(map, key)) return 0;
    return PyObject_RichCompareBool(key, stop, Py_LT) && PyList_Append(out, key);
}

static int visit_get(KeyMap *map, PyObject *key, Py_ssize_t at, PyObject *defaults, PyObject *out) {
    Entry *entry = find(map, key);
    return append_new(out, entry ? value_of(map, entry) : PySequence_GetItem(defaults, at));
}

static int visit_put(KeyMap *map, PyObject *key, Py_ssize_t at, PyObject *values, PyObject *_) {
    PyObject *value = PySequence_GetItem(values, at);
    int failed = !value || put(map, key, value);
    Py_XDECREF(value);
    return failed;
}

static PyObject *none_unless_failed(PyObject *result) {
    Py_XDECREF(result);
    return result ? Py_NewRef(Py_None) : NULL;
}

static PyObject *map_prefetch(KeyMap *map, PyObject *keys) {
    return none_unless_failed(for_each(map, keys, NULL, NULL));
}

static PyObject *with_two(KeyMap *map, PyObject *args, Visit visit) {
    PyObject *keys, *given;
    return PyArg_ParseTuple(args, "OO", &keys, &given) ? for_each(map, keys, visit, given) : NULL;
}

static PyObject *map_absent(KeyMap *map, PyObject *args) {
    return with_two(map, args, visit_absent);
}

static PyObject *map_get_many(KeyMap *map, PyObject *args) {
    return with_two(map, args, visit_get);
}

static PyObject *map_put_many(KeyMap *map, PyObject *args) {
    return none_unless_failed(with_two(map, args, visit_put));
}

static PyObject *map_get(KeyMap *map, PyObject *key) {
    if (!is_key(key)) return NULL;
    Entry *entry = find(map, key);
    return entry ? value_of(map, entry) : Py_NewRef(Py_None);
}

static PyObject *map_subscript(KeyMap *map, PyObject *key) {
    if (!is_key(key)) return NULL;
    Entry *entry = find(map, key);
    return entry ? value_of(map, entry) : (PyErr_SetObject(PyExc_KeyError, key), NULL);
}

static int map_assign(KeyMap *map, PyObject *key, PyObject *value) {
    if (!is_key(key)) return -1;
    if (value) return put(map, key, value);
    Entry *entry = find(map, key);
    if (!entry) return PyErr_SetObject(PyExc_KeyError, key), -1;
    delete(map, entry);
    return 0;
}

static int map_contains(KeyMap *map, PyObject *key) {
    return is_key(key) ? find(map, key) != NULL : -1;
}

static Py_ssize_t map_length(KeyMap *map) {
    return (Py_ssize_t)map->live;
}

/* The number of the entry at a position, where deleted ones do not count. */
static size_t number_at(KeyMap *map, size_t position) {
    size_t number = map->first;
    if (map->end - map->first == map->live) return number + position;
    for (; number < map->end && position; number++)
        position -= map->entries[number].size != DELETED;
    return number;
}

static PyObject *map_columns(KeyMap *map, PyObject *args) {
    Py_ssize_t start, count, length = 0;
    const char *prefix = "";
    if (!PyArg_ParseTuple(args, "nn|y#", &start, &count, &prefix, &length)) return NULL;
    PyObject *keys = PyList_New(0), *values = PyList_New(0);
    int failed = !keys || !values;
    size_t number = number_at(map, (size_t)Py_MAX(start, 0));
    for (; !failed && number < map->end && PyList_GET_SIZE(keys) < count; number++) {
        Entry *entry = &map->entries[number];
        if (entry->size == DELETED) continue;
        if (number + 8 < map->end && entry[8].size == OBJECT)
            __builtin_prefetch(object_of(map, entry + 8));
        PyObject *key = PyBytes_FromStringAndSize(NULL, length + entry->key_size);
        if (key) {
            memcpy(PyBytes_AS_STRING(key), prefix, (size_t)length);
            memcpy(PyBytes_AS_STRING(key) + length, map->buffer + entry->at, entry->key_size);
        }
        failed = append_new(keys, key) || append_new(values, value_of(map, entry));
    }
    PyObject *columns = failed ? NULL : PyTuple_Pack(2, keys, values);
    Py_XDECREF(keys);
    Py_XDECREF(values);
    return columns;
}

static PyObject *map_drop_oldest(KeyMap *map, PyObject *given) {
    Py_ssize_t count = PyLong_AsSsize_t(given);
    if (count == -1 && PyErr_Occurred()) return NULL;
    while (count > 0 && map->first < map->end) {
        Entry *entry = &map->entries[map->first++];
        if (entry->size != DELETED) delete(map, entry), count--;
    }
    if (map->unused > map->used / 2 && (resize_slots(map) || resize_buffer(map, 0))) return NULL;
    Py_RETURN_NONE;
}

static void empty(KeyMap *map) {
    /* It is emptied first, since freeing a value can run any code. */
    KeyMap was = *map;
    *map = (KeyMap){.ob_base = was.ob_base};
    for (size_t number = was.first; number < was.end; number++)
        Py_XDECREF(object_of(&was, &was.entries[number]));
    free(was.slots);
    free(was.entries);
    free(was.buffer);
}

static PyObject *map_clear(KeyMap *map, PyObject *_) {
    empty(map);
    Py_RETURN_NONE;
}

static PyObject *map_memory(KeyMap *map, PyObject *_) {
    size_t each = sizeof(Entry) + 3 * sizeof *map->slots;
    return PyLong_FromSize_t(map->live * each + map->used - map->unused + map->long_bytes);
}

static void map_free(KeyMap *map) {
    empty(map);
    Py_TYPE(map)->tp_free(map);
}

#define METHOD(name, flags) {#name, (PyCFunction)(void (*)(void))map_##name, flags, NULL}

static PyMethodDef methods[] = {
    METHOD(get, METH_O),            METHOD(prefetch, METH_O),       METHOD(absent, METH_VARARGS),
    METHOD(get_many, METH_VARARGS), METHOD(put_many, METH_VARARGS), METHOD(columns, METH_VARARGS),
    METHOD(drop_oldest, METH_O),    METHOD(clear, METH_NOARGS),     METHOD(memory, METH_NOARGS),
    {NULL, NULL, 0, NULL},
};

static PyTypeObject type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tailrace.runtime._key_map.KeyMap",
    .tp_basicsize = sizeof(KeyMap),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)map_free,
    .tp_methods = methods,
    .tp_as_mapping = &(PyMappingMethods){(lenfunc)map_length, (binaryfunc)map_subscript,
                                         (objobjargproc)map_assign},
    .tp_as_sequence = &(PySequenceMethods){.sq_contains = (objobjproc)map_contains},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_key_map", .m_size = -1};

PyMODINIT_FUNC PyInit__key_map(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &type)) Py_CLEAR(module);
    return module;
}
