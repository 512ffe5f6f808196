/* Reads and writes Avro and Protobuf records whose fields are all scalars.
 *
 * Each function takes a program that flat.py has built, and one message or row. It handles only
 * what is plainly right, and hands anything else to the program's Python function. So it decides no
 * error, and gives the results that Python gives.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>

/* The same order as `Kind` in flat.py. */
enum { BOOLEAN, ZIGZAG32, ZIGZAG64, VARINT, FLOAT, DOUBLE, STRING, BYTES, KINDS };
enum { WIRE_VARINT, WIRE_64, WIRE_SIZED, WIRE_32 = 5 };
static const uint8_t WIRE_TYPES[KINDS] = {WIRE_VARINT, WIRE_VARINT, WIRE_VARINT, WIRE_VARINT,
                                          WIRE_32,     WIRE_64,     WIRE_SIZED,  WIRE_SIZED};

/* `Step` in flat.py says what these mean. */
typedef struct {
    int32_t kind, place, tag, null;
    int64_t low, high;
} Step;

typedef struct {
    const char *steps;
    Py_ssize_t count;
    PyObject *converters, *blank, *prefix, *careful;
} Program;

static int open_program(PyObject *const *args, Py_ssize_t count, Program *program) {
    if (count == 2 && PyTuple_CheckExact(args[0]) && PyTuple_GET_SIZE(args[0]) == 5) {
        PyObject **parts = PySequence_Fast_ITEMS(args[0]);
        if (PyBytes_CheckExact(parts[0]) && PyTuple_CheckExact(parts[1]) &&
            PyTuple_CheckExact(parts[2]) && PyBytes_CheckExact(parts[3])) {
            *program = (Program){PyBytes_AS_STRING(parts[0]), PyTuple_GET_SIZE(parts[1]),
                                 parts[1], parts[2], parts[3], parts[4]};
            if ((size_t)PyBytes_GET_SIZE(parts[0]) == (size_t)program->count * sizeof(Step))
                return 1;
        }
    }
    PyErr_SetString(PyExc_TypeError, "expected a program and one argument");
    return 0;
}

static Step step_at(const Program *program, Py_ssize_t index) {
    Step step;
    memcpy(&step, program->steps + index * sizeof step, sizeof step);
    return step;
}

static PyObject *hand_over(const Program *program, PyObject *argument) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return NULL;
    PyErr_Clear();
    return PyObject_CallOneArg(program->careful, argument);
}

/* Reading. A function returns 0 or NULL to hand the message over, with or without an exception. */

typedef struct {
    const uint8_t *at, *end;
} Input;

static int take_varint(Input *input, int most_bytes, uint64_t *number) {
    *number = 0;
    for (int index = 0; index < most_bytes && input->at < input->end; index++) {
        uint8_t byte = *input->at++;
        *number |= (uint64_t)(byte & 127) << 7 * index;
        if (byte < 128)
            return index < 9 || byte < 2;
    }
    return 0;
}

static const char *take_bytes(Input *input, uint64_t size) {
    if (size > (uint64_t)(input->end - input->at))
        return NULL;
    input->at += size;
    return (const char *)input->at - size;
}

static int is_ascii(const char *text, uint64_t size) {
    uint8_t all = 0;
    for (uint64_t index = 0; index < size; index++)
        all |= (uint8_t)text[index];
    return all < 128;
}

/* A value that is not `wanted` is checked, and may then be given as None. */
static PyObject *take_value(Input *input, const Step *step, int is_avro, int wanted) {
    uint64_t number;
    const char *data;
    switch (step->kind) {
    case BOOLEAN:
        return take_varint(input, 1, &number) && number < 2 ? PyBool_FromLong((long)number) : NULL;
    case ZIGZAG32:
    case ZIGZAG64:
    case VARINT: {
        if (!take_varint(input, step->kind == ZIGZAG32 ? 5 : 10, &number))
            return NULL;
        int64_t value = (int64_t)(step->kind == VARINT ? number : (number >> 1) ^ -(number & 1));
        if (value < step->low || value > step->high)
            return NULL;
        return wanted ? PyLong_FromLongLong(value) : Py_NewRef(Py_None);
    }
    case FLOAT:
    case DOUBLE:
        if (!(data = take_bytes(input, step->kind == FLOAT ? 4 : 8)))
            return NULL;
        if (!wanted)
            return Py_NewRef(Py_None);
        return PyFloat_FromDouble((step->kind == FLOAT ? PyFloat_Unpack4 : PyFloat_Unpack8)(data, 1));
    case STRING:
    case BYTES:
        /* Avro's lengths have a sign in their lowest bit. */
        if (!take_varint(input, 5, &number) || (is_avro && number & 1) ||
            !(data = take_bytes(input, number >>= is_avro)))
            return NULL;
        if (!wanted && (step->kind == BYTES || is_ascii(data, number)))
            return Py_NewRef(Py_None);
        return step->kind == BYTES ? PyBytes_FromStringAndSize(data, (Py_ssize_t)number)
                                   : PyUnicode_DecodeUTF8(data, (Py_ssize_t)number, NULL);
    }
    return NULL;
}

static int take_field(const Program *program, Py_ssize_t index, const Step *step, int is_avro,
                      Input *input, PyObject *row) {
    PyObject *converter = PyTuple_GET_ITEM(program->converters, index);
    int is_kept = step->place >= 0 && step->place < PyTuple_GET_SIZE(row);
    PyObject *value = take_value(input, step, is_avro, is_kept || converter != Py_None);
    if (value && converter != Py_None)
        Py_SETREF(value, PyObject_CallOneArg(converter, value));
    if (!value)
        return 0;
    if (is_kept)
        Py_SETREF(PySequence_Fast_ITEMS(row)[step->place], value);
    else
        Py_DECREF(value);
    return 1;
}

static int take_avro(const Program *program, Input *input, PyObject *row) {
    for (Py_ssize_t index = 0; index < program->count; index++) {
        Step step = step_at(program, index);
        if (step.tag >= 0) {
            if (input->at == input->end)
                return 0;
            uint8_t tag = *input->at++;
            if (tag == step.null)
                continue;
            if (tag != step.tag)
                return 0;
        }
        if (!take_field(program, index, &step, 1, input, row))
            return 0;
    }
    return input->at == input->end;
}

static int take_protobuf(const Program *program, Input *input, PyObject *row) {
    /* Fields come in order of their numbers, as the steps do. */
    for (Py_ssize_t index = 0; input->at < input->end; index++) {
        uint64_t tag;
        Step step = {0};
        if (!take_varint(input, 4, &tag))
            return 0;
        while (index < program->count && (step = step_at(program, index)).tag != (int32_t)(tag >> 3))
            index++;
        if (index == program->count || (uint32_t)step.kind >= KINDS ||
            WIRE_TYPES[step.kind] != (tag & 7) || !take_field(program, index, &step, 0, input, row))
            return 0;
    }
    return 1;
}

static PyObject *read_with(int (*take)(const Program *, Input *, PyObject *), PyObject *const *args,
                           Py_ssize_t count) {
    Program program;
    if (!open_program(args, count, &program))
        return NULL;
    Py_ssize_t start = PyBytes_GET_SIZE(program.prefix), width = PyTuple_GET_SIZE(program.blank);
    if (!PyBytes_CheckExact(args[1]) || PyBytes_GET_SIZE(args[1]) < start)
        return hand_over(&program, args[1]);
    const uint8_t *data = (const uint8_t *)PyBytes_AS_STRING(args[1]);
    const uint8_t *mask = (const uint8_t *)PyBytes_AS_STRING(program.prefix);
    for (Py_ssize_t index = 0; index < start; index++)
        if (data[index] & mask[index])
            return hand_over(&program, args[1]);
    PyObject *row = PyTuple_New(width);
    if (!row)
        return NULL;
    for (Py_ssize_t place = 0; place < width; place++)
        PyTuple_SET_ITEM(row, place, Py_NewRef(PyTuple_GET_ITEM(program.blank, place)));
    Input input = {data + start, data + PyBytes_GET_SIZE(args[1])};
    if (take(&program, &input, row))
        return row;
    Py_DECREF(row);
    return hand_over(&program, args[1]);
}

static PyObject *read_avro(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return read_with(take_avro, args, count);
}

static PyObject *read_protobuf(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return read_with(take_protobuf, args, count);
}

/* Writing. A row that does not fit the buffer is handed over, since copying is then its cost. */

typedef struct {
    size_t size;
    char data[8192];
} Output;

static int put_bytes(Output *output, const char *data, Py_ssize_t size) {
    if ((size_t)size > sizeof output->data - output->size)
        return 0;
    memcpy(output->data + output->size, data, (size_t)size);
    output->size += (size_t)size;
    return 1;
}

static int put_varint(Output *output, uint64_t number) {
    char bytes[10];
    int size = 0;
    for (; number > 127; number >>= 7)
        bytes[size++] = (char)(number | 128);
    bytes[size++] = (char)number;
    return put_bytes(output, bytes, size);
}

static int put_value(Output *output, const Step *step, int is_avro, PyObject *value) {
    char packed[8];
    const char *data = NULL;
    Py_ssize_t size = 0;
    switch (step->kind) {
    case BOOLEAN:
        return PyBool_Check(value) && put_varint(output, value == Py_True);
    case ZIGZAG32:
    case ZIGZAG64:
    case VARINT: {
        int overflow = 1;
        int64_t number = PyLong_CheckExact(value) ? PyLong_AsLongLongAndOverflow(value, &overflow) : 0;
        uint64_t bits = (uint64_t)number;
        return !overflow && number >= step->low && number <= step->high &&
               put_varint(output, step->kind == VARINT ? bits : (bits << 1) ^ -(bits >> 63));
    }
    case DOUBLE:
        return PyFloat_CheckExact(value) && !PyFloat_Pack8(PyFloat_AS_DOUBLE(value), packed, 1) &&
               put_bytes(output, packed, 8);
    case STRING:
        data = PyUnicode_CheckExact(value) ? PyUnicode_AsUTF8AndSize(value, &size) : NULL;
        break;
    case BYTES:
        if (PyBytes_CheckExact(value))
            data = PyBytes_AS_STRING(value), size = PyBytes_GET_SIZE(value);
    }
    return data && put_varint(output, (uint64_t)size << is_avro) && put_bytes(output, data, size);
}

static int put_avro(Output *output, const Step *step, PyObject *value) {
    if (value == Py_None)
        return step->null >= 0 && put_varint(output, (uint64_t)step->null);
    return (step->tag < 0 || put_varint(output, (uint64_t)step->tag)) &&
           put_value(output, step, 1, value);
}

static int put_protobuf(Output *output, const Step *step, PyObject *value) {
    if (value == Py_None)
        return 1;
    size_t field = output->size;
    if ((uint32_t)step->kind >= KINDS ||
        !put_varint(output, (uint64_t)step->tag << 3 | WIRE_TYPES[step->kind]))
        return 0;
    size_t at = output->size;
    if (!put_value(output, step, 0, value))
        return 0;
    /* A field that cannot be unset is left out at its default, whose bytes are all zero. */
    while (step->null < 0 && at < output->size && !output->data[at])
        at++;
    if (at == output->size)
        output->size = field;
    return 1;
}

static PyObject *write_with(int (*put)(Output *, const Step *, PyObject *), PyObject *const *args,
                            Py_ssize_t count) {
    Program program;
    if (!open_program(args, count, &program))
        return NULL;
    PyObject *row = args[1];
    Output output;
    output.size = 0;
    int sure = PyTuple_CheckExact(row) && PyTuple_GET_SIZE(row) == program.count &&
               put_bytes(&output, PyBytes_AS_STRING(program.prefix), PyBytes_GET_SIZE(program.prefix));
    for (Py_ssize_t index = 0; sure && index < program.count; index++) {
        Step step = step_at(&program, index);
        if (step.place < 0 || step.place >= program.count)
            return hand_over(&program, row);
        PyObject *value = PyTuple_GET_ITEM(row, step.place);
        PyObject *converter = PyTuple_GET_ITEM(program.converters, index);
        int is_plain = converter == Py_None || value == Py_None;
        value = is_plain ? Py_NewRef(value) : PyObject_CallOneArg(converter, value);
        sure = value && put(&output, &step, value);
        Py_XDECREF(value);
    }
    return sure ? PyBytes_FromStringAndSize(output.data, (Py_ssize_t)output.size)
                : hand_over(&program, row);
}

static PyObject *write_avro(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return write_with(put_avro, args, count);
}

static PyObject *write_protobuf(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return write_with(put_protobuf, args, count);
}

#define METHOD(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyMethodDef methods[] = {
    METHOD(read_avro),  METHOD(read_protobuf),  METHOD(write_avro),
    METHOD(write_protobuf), {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_flat", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__flat(void) {
    return PyModule_Create(&definition);
}
