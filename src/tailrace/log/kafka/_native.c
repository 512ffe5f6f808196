/* Moves whole batches between Python and the librdkafka client inside a confluent-kafka object.
 *
 * It links against neither. `bind` finds their functions in the copy that is already loaded, and
 * native.py calls it only for the releases whose layout is known to match.
 */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlfcn.h>
#include <stdint.h>

typedef struct {
    PyObject_HEAD
    void *handle;
} Client;

/* Room for what confluent-kafka needs to run a Python callback from inside librdkafka. */
typedef struct {
    void *opaque[16];
} Call;

/* rd_kafka_message_t, and the tags of rd_kafka_producev's arguments. */
typedef struct {
    int error;
    void *topic;
    int32_t partition;
    char *value;
    size_t value_size;
    char *key;
    size_t key_size;
    int64_t offset;
} Message;

enum { TAG_END, TAG_TOPIC = 2, TAG_PARTITION, TAG_VALUE, TAG_KEY, TAG_FLAGS = 7, TAG_TIMESTAMP };
enum { FLAG_COPY = 2, WORTH_UNLOCKING = 512 };

#define FUNCTIONS(X)                                                                       \
    X(int, Handle_common_enter, (Client *))                                                \
    X(void, Handle_common_exit, (Client *))                                                \
    X(void, CallState_begin, (Client *, Call *))                                           \
    X(int, CallState_end, (Client *, Call *))                                              \
    X(void *, rd_kafka_queue_get_consumer, (void *))                                       \
    X(void, rd_kafka_queue_destroy, (void *))                                              \
    X(ssize_t, rd_kafka_consume_batch_queue, (void *, int, Message **, size_t))            \
    X(void, rd_kafka_message_destroy, (Message *))                                         \
    X(const char *, rd_kafka_message_errstr, (const Message *))                            \
    X(int64_t, rd_kafka_message_timestamp, (const Message *, int *))                       \
    X(int, rd_kafka_message_headers, (const Message *, void **))                           \
    X(int, rd_kafka_header_get_all, (void *, size_t, const char **, const char **, size_t *)) \
    X(void *, rd_kafka_topic_new, (void *, const char *, void *))                          \
    X(const char *, rd_kafka_topic_name, (const void *))                                   \
    X(void, rd_kafka_topic_destroy, (void *))                                              \
    X(int, rd_kafka_producev, (void *, ...))

#define DECLARE(result, name, parameters) static result(*name) parameters;
FUNCTIONS(DECLARE)

static PyTypeObject *consumer_type, *producer_type;

static PyObject *bind(PyObject *module, PyObject *args) {
    const char *path;
    PyObject *consumer, *producer;
    if (!PyArg_ParseTuple(args, "sO!O!", &path, &PyType_Type, &consumer, &PyType_Type, &producer))
        return NULL;
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return PyErr_Format(PyExc_ImportError, "%s is not loaded", path);
#define FIND(result, name, parameters)              \
    if (!(*(void **)&name = dlsym(library, #name))) \
        return PyErr_Format(PyExc_ImportError, "%s has no %s", path, #name);
    FUNCTIONS(FIND)
    consumer_type = (PyTypeObject *)Py_NewRef(consumer);
    producer_type = (PyTypeObject *)Py_NewRef(producer);
    Py_RETURN_NONE;
}

/* On success the client stays open until Handle_common_exit. */
static int enter(Client *client, PyTypeObject *type) {
    if (type && PyObject_TypeCheck(client, type))
        return Handle_common_enter(client);
    PyErr_SetString(PyExc_TypeError, "not a client of the kind that was bound");
    return 0;
}

static PyObject *bytes_or_none(const char *data, size_t size) {
    return data ? PyBytes_FromStringAndSize(data, (Py_ssize_t)size) : Py_NewRef(Py_None);
}

static PyObject *text(const char *data) {
    return PyUnicode_DecodeUTF8(data, (Py_ssize_t)strlen(data), "replace");
}

static PyObject *topic_of(const Message *message) {
    return text(message->topic ? rd_kafka_topic_name(message->topic) : "");
}

/* Takes the item's reference, which may be NULL after an error. */
static int append(PyObject *list, PyObject *item) {
    int failed = !item || PyList_Append(list, item) < 0;
    Py_XDECREF(item);
    return failed ? -1 : 0;
}

/* Adds a message's headers to `found` under its index. */
static int note_headers(void *headers, Py_ssize_t index, PyObject *found) {
    const char *name, *value;
    size_t size;
    PyObject *key = PyLong_FromSsize_t(index), *pairs = PyList_New(0);
    int failed = !key || !pairs;
    for (size_t n = 0; !failed && !rd_kafka_header_get_all(headers, n, &name, &value, &size); n++)
        failed = append(pairs, Py_BuildValue("NN", text(name), bytes_or_none(value, size))) < 0;
    failed = failed || PyDict_SetItem(found, key, pairs) < 0;
    Py_XDECREF(key);
    Py_XDECREF(pairs);
    return failed ? -1 : 0;
}

/* The columns of consecutive records of one partition. Numbers stay packed until they are used. */
static PyObject *make_run(Message **messages, void **parsed, Py_ssize_t count) {
    PyObject *keys = PyList_New(count), *values = PyList_New(count), *headers = PyDict_New();
    PyObject *numbers = PyBytes_FromStringAndSize(NULL, 2 * count * (Py_ssize_t)sizeof(int64_t));
    int failed = !keys || !values || !headers || !numbers;
    for (Py_ssize_t i = 0; !failed && i < count; i++) {
        const Message *message = messages[i];
        int64_t pair[2] = {message->offset, rd_kafka_message_timestamp(message, NULL)};
        memcpy(PyBytes_AS_STRING(numbers) + i * sizeof pair, pair, sizeof pair);
        PyObject *key = bytes_or_none(message->key, message->key_size);
        PyObject *value = bytes_or_none(message->value, message->value_size);
        PyList_SET_ITEM(keys, i, key);
        PyList_SET_ITEM(values, i, value);
        failed = !key || !value || (parsed[i] && note_headers(parsed[i], i, headers) < 0);
    }
    PyObject *run = failed ? NULL
                           : Py_BuildValue("NiOOOO", topic_of(messages[0]), messages[0]->partition,
                                           keys, values, numbers, headers);
    Py_XDECREF(keys);
    Py_XDECREF(values);
    Py_XDECREF(headers);
    Py_XDECREF(numbers);
    return run;
}

static PyObject *make_event(const Message *message) {
    return Py_BuildValue("iNNiL", message->error, text(rd_kafka_message_errstr(message)),
                         topic_of(message), message->partition, (long long)message->offset);
}

static int continues(const Message *first, const Message *next) {
    return !next->error && next->topic == first->topic && next->partition == first->partition;
}

static PyObject *sort_out(Message **messages, void **parsed, Py_ssize_t count) {
    PyObject *runs = PyList_New(0), *events = PyList_New(0);
    int failed = !runs || !events;
    for (Py_ssize_t start = 0, stop; !failed && start < count; start = stop) {
        stop = start + 1;
        if (messages[start]->error) {
            failed = append(events, make_event(messages[start])) < 0;
            continue;
        }
        while (stop < count && continues(messages[start], messages[stop]))
            stop++;
        failed = append(runs, make_run(messages + start, parsed + start, stop - start)) < 0;
    }
    PyObject *both = failed ? NULL : PyTuple_Pack(2, runs, events);
    Py_XDECREF(runs);
    Py_XDECREF(events);
    return both;
}

/* Gives each message's headers, which it owns, or NULL. It runs without the interpreter's lock. */
static void parse_headers(Message **messages, void **parsed, ssize_t count) {
    for (ssize_t i = 0; i < count; i++)
        if (messages[i]->error || rd_kafka_message_headers(messages[i], &parsed[i]))
            parsed[i] = NULL;
}

static void destroy(Message **messages, ssize_t count) {
    PyThreadState *unlocked = count >= WORTH_UNLOCKING ? PyEval_SaveThread() : NULL;
    for (ssize_t i = 0; i < count; i++)
        rd_kafka_message_destroy(messages[i]);
    if (unlocked)
        PyEval_RestoreThread(unlocked);
}

static PyObject *consume(PyObject *module, PyObject *args) {
    Client *client;
    int most, timeout_ms;
    if (!PyArg_ParseTuple(args, "Oii", &client, &most, &timeout_ms))
        return NULL;
    Message **messages = PyMem_New(Message *, most);
    void **parsed = PyMem_New(void *, most);
    PyObject *result = NULL;
    if (!messages || !parsed) {
        PyErr_NoMemory();
    } else if (enter(client, consumer_type)) {
        void *queue = rd_kafka_queue_get_consumer(client->handle);
        Call call;
        CallState_begin(client, &call);
        ssize_t count = rd_kafka_consume_batch_queue(queue, timeout_ms, messages, (size_t)most);
        parse_headers(messages, parsed, count);
        if (CallState_end(client, &call))
            result = sort_out(messages, parsed, count);
        destroy(messages, count);
        rd_kafka_queue_destroy(queue);
        Handle_common_exit(client);
    }
    PyMem_Free(messages);
    PyMem_Free(parsed);
    return result;
}

/* A column is a list, a tuple, or one value for every record. NULL is past its end. */
static PyObject *cell(PyObject *column, Py_ssize_t index) {
    if (!PyList_Check(column) && !PyTuple_Check(column))
        return column;
    return index < PySequence_Fast_GET_SIZE(column) ? PySequence_Fast_GET_ITEM(column, index) : NULL;
}

static int read_bytes(PyObject *item, char **data, size_t *size) {
    int is_bytes = item && PyBytes_Check(item);
    *data = is_bytes ? PyBytes_AS_STRING(item) : NULL;
    *size = is_bytes ? (size_t)PyBytes_GET_SIZE(item) : 0;
    return is_bytes || item == Py_None;
}

static int read_number(PyObject *item, long long *number) {
    int overflow = 1;
    if (item && PyLong_Check(item))
        *number = PyLong_AsLongLongAndOverflow(item, &overflow);
    return !overflow;
}

static PyObject *produce(PyObject *module, PyObject *args) {
    Client *client;
    const char *name;
    PyObject *values, *keys, *partitions, *timestamps;
    Py_ssize_t next, stop;
    if (!PyArg_ParseTuple(args, "OsOOOOnn", &client, &name, &values, &keys, &partitions,
                          &timestamps, &next, &stop) ||
        !enter(client, producer_type))
        return NULL;
    void *topic = rd_kafka_topic_new(client->handle, name, NULL);
    for (; topic && next >= 0 && next < stop; next++) {
        char *key, *value;
        size_t key_size, value_size;
        long long partition, timestamp;
        if (!read_bytes(cell(values, next), &value, &value_size) ||
            !read_bytes(cell(keys, next), &key, &key_size) ||
            !read_number(cell(partitions, next), &partition) || partition != (int32_t)partition ||
            !read_number(cell(timestamps, next), &timestamp) ||
            rd_kafka_producev(client->handle, TAG_TOPIC, topic, TAG_FLAGS, FLAG_COPY,
                              TAG_PARTITION, (int32_t)partition, TAG_VALUE, value, value_size,
                              TAG_KEY, key, key_size, TAG_TIMESTAMP, (int64_t)timestamp, TAG_END))
            break;
    }
    if (topic)
        rd_kafka_topic_destroy(topic);
    Handle_common_exit(client);
    return PyLong_FromSsize_t(next);
}

static PyMethodDef methods[] = {
    {"bind", bind, METH_VARARGS, NULL},
    {"consume", consume, METH_VARARGS, NULL},
    {"produce", produce, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModule_Create(&definition);
}
